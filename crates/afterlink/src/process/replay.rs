//! Giving every run the same standard input.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt};

use rustix::io::retry_on_intr;

/// Opening this anew leaves the position of our own standard input alone.
const STDIN: &str = "/proc/self/fd/0";

pub(crate) enum Replay {
    /// A file that each run reads from its start.
    File(&'static str),
    /// What has come through our pipe so far. It is read only as far as a run asks, since it may never end.
    Pipe(File),
}

impl Replay {
    pub const NOTHING: Self = Self::File("/dev/null");

    /// `None` for a terminal, or another device.
    pub fn of_stdin() -> io::Result<Option<Self>> {
        Ok(match fs::metadata(STDIN).map(|stdin| stdin.file_type()) {
            Ok(kind) if kind.is_file() => Some(Self::File(STDIN)),
            Ok(kind) if kind.is_fifo() || kind.is_socket() => Some(Self::Pipe(tempfile::tempfile()?)),
            _ => None,
        })
    }

    /// One run's standard input, and the work that fills it. That ends when nobody is left to read.
    pub fn open(&self) -> io::Result<(OwnedFd, Option<impl FnOnce() -> io::Result<()> + Send>)> {
        match self {
            Self::File(path) => Ok((File::open(path)?.into(), None)),
            Self::Pipe(seen) => {
                let (reader, writer) = io::pipe()?;
                Ok((reader.into(), Some(move || feed(seen, writer))))
            }
        }
    }
}

fn feed(seen: &File, mut run: PipeWriter) -> io::Result<()> {
    let mut buffer = [0; 1 << 16];
    let mut offset = 0;
    loop {
        let mut count = seen.read_at(&mut buffer, offset)?;
        if count == 0 && wait_for_stdin(&run)? {
            count = retry_on_intr(|| rustix::io::read(io::stdin(), &mut buffer))?;
            seen.write_all_at(&buffer[..count], offset)?;
        }
        // A run need not read all of its input.
        if count == 0 || run.write_all(&buffer[..count]).is_err() {
            return Ok(());
        }
        offset += count as u64;
    }
}

/// Waits until our standard input can be read, or returns false because nobody reads from `run` any more.
fn wait_for_stdin(run: &PipeWriter) -> io::Result<bool> {
    let mut watched = [(libc::STDIN_FILENO, libc::POLLIN), (run.as_raw_fd(), 0)]
        .map(|(fd, events)| libc::pollfd { fd, events, revents: 0 });
    // SAFETY: the pointer and the count describe `watched`.
    while unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, -1) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(watched[1].revents == 0)
}
