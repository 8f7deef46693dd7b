//! Watching a command's processes through `/proc`: which files each runs, and how much processor time it uses.
//!
//! This needs no permission, and so works where sampling is forbidden. It can miss a process that lives for less than
//! the time between two looks. That process's time still shows, in the total of the parent that waited for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

/// The pause between two looks is a tenth of the time so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// The descendants of this process that have started since the census was made.
pub(crate) struct Census {
    /// Those that have ended too. A parent comes before its children.
    processes: Vec<Process>,
    /// The indices of those that were there at the last look, by their ids.
    living: BTreeMap<i32, usize>,
    /// The ids of all other processes.
    strangers: BTreeSet<i32>,
    /// What the children that we have waited for had used when the period began.
    reaped_before: Usage,
}

/// One process, as it was last seen.
#[derive(Default)]
pub(crate) struct Process {
    /// The index of its parent. `None` is this process.
    parent: Option<usize>,
    has_ended: bool,
    /// The file that it executes.
    pub program: Option<PathBuf>,
    /// The files that it has had code of, while it was that program.
    pub files: BTreeSet<PathBuf>,
    before: Times,
    now: Times,
    /// What it used between the last two looks.
    recent: Duration,
}

#[derive(Clone, Copy, Default)]
struct Times {
    own: Duration,
    /// Of the children that it has waited for, with theirs.
    reaped: Duration,
}

impl Process {
    /// The processor time that it was seen to use in this period.
    pub fn time(&self) -> Duration {
        self.now.own.saturating_sub(self.before.own)
    }
}

impl Census {
    pub fn new() -> Self {
        let (processes, living) = Default::default();
        Self { processes, living, strangers: process_ids(), reaped_before: Usage::of_children() }
    }

    /// Begins a period, and watches while `work` runs.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.look();
        self.reaped_before = Usage::of_children();
        for process in &mut self.processes {
            process.before = process.now;
        }
        let earlier: Vec<bool> = self.processes.iter().map(|process| process.has_ended).collect();
        let (start, (running, end)) = (Instant::now(), mpsc::channel::<()>());
        let pause = move || (start.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let result = thread::scope(|scope| {
            let census = &mut *self;
            scope.spawn(move || {
                while end.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
                    census.look();
                }
            });
            let _running = running;
            work()
        });
        self.look();
        // What ended before the period has no part in it.
        for (process, _) in self.processes.iter_mut().zip(earlier).filter(|(_, had_ended)| *had_ended) {
            *process = Process { parent: process.parent, has_ended: true, ..Process::default() };
        }
        result
    }

    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    /// What the children that we have waited for in this period have used.
    pub fn reaped(&self) -> Usage {
        Usage::of_children().since(self.reaped_before)
    }

    /// The processor time, in this period, of the processes that are `chosen`.
    ///
    /// What a parent has reaped beyond what was seen of its children is their last moments, and children that were
    /// never seen. It is shared out by how busy each child was at its last look, or counts as the parent's own.
    pub fn time_of(&self, chosen: impl Fn(&Process) -> bool) -> Duration {
        #[derive(Default)]
        struct Estate {
            seen: Duration,
            recent: Duration,
            recent_chosen: Duration,
        }
        let mut estates = BTreeMap::<Option<usize>, Estate>::from([(None, Estate::default())]);
        let mut total = Duration::ZERO;
        for (index, process) in self.processes.iter().enumerate() {
            let weight = u32::from(chosen(process));
            total += process.time() * weight;
            if process.has_ended {
                let estate = estates.entry(self.heir(process)).or_default();
                estate.seen += process.now.own + process.before.reaped;
                estate.recent += process.recent;
                estate.recent_chosen += process.recent * weight;
            } else {
                estates.entry(Some(index)).or_default();
            }
        }
        for (heir, estate) in estates {
            let heir = heir.map(|index| &self.processes[index]);
            let reaped =
                heir.map_or(self.reaped().total(), |it| it.now.reaped.saturating_sub(it.before.reaped));
            let share = match estate.recent {
                Duration::ZERO => f64::from(chosen(heir.unwrap_or(&Process::default()))),
                recent => estate.recent_chosen.div_duration_f64(recent),
            };
            total += reaped.saturating_sub(estate.seen).mul_f64(share);
        }
        total
    }

    /// The nearest ancestor that is still there, whose total holds the time of a `process` that has ended.
    fn heir(&self, process: &Process) -> Option<usize> {
        let mut ancestors = std::iter::successors(process.parent, |&index| self.processes[index].parent);
        ancestors.find(|&index| !self.processes[index].has_ended)
    }

    fn look(&mut self) {
        let ids = process_ids();
        self.strangers.retain(|id| ids.contains(id));
        for (_, index) in self.living.extract_if(.., |id, _| !ids.contains(id)) {
            self.processes[index].has_ended = true;
        }
        let own_id = rustix::process::getpid().as_raw_nonzero().get();
        for id in ids {
            let Some(status) = (!self.strangers.contains(&id)).then(|| Status::read(id)).flatten() else {
                continue;
            };
            let parent = self.living.get(&status.parent).copied();
            if !self.living.contains_key(&id) {
                if parent.is_none() && status.parent != own_id {
                    // A parent that is not known yet, since ids wrap around, will be at the next look.
                    if status.parent == 0 || self.strangers.contains(&status.parent) {
                        self.strangers.insert(id);
                    }
                    continue;
                }
                self.living.insert(id, self.processes.len());
                self.processes.push(Process::default());
            }
            let process = &mut self.processes[self.living[&id]];
            process.parent = parent;
            process.update(id, status.reaped);
        }
    }
}

impl Process {
    fn update(&mut self, id: i32, reaped: Duration) {
        let own = cpu_time(id).unwrap_or(self.now.own);
        self.recent = own.saturating_sub(self.now.own);
        self.now = Times { own, reaped };
        if self.recent.is_zero() {
            return;
        }
        let Ok(program) = fs::read_link(format!("/proc/{id}/exe")) else { return };
        if self.program.as_ref() != Some(&program) {
            (self.program, self.files) = (Some(program), BTreeSet::new());
        }
        self.files.extend(code_files(&Path::new("/proc").join(id.to_string())));
    }
}

/// The files of which the process with this directory in `/proc` has code in memory.
pub(crate) fn code_files(process: &Path) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for line in fs::read(process.join("maps")).unwrap_or_default().split(|&byte| byte == b'\n') {
        // The line reads `start-end rwxp offset device inode path`, and only the path can hold a slash.
        let is_code = line.split(|&byte| byte == b' ').nth(1).is_some_and(|rights| rights.contains(&b'x'));
        if let Some(start) = memchr::memchr(b'/', line).filter(|_| is_code) {
            files.insert(with_line_breaks(&line[start..]));
        }
    }
    files
}

/// `/proc/PID/maps` writes a line break in a path as `\012`.
fn with_line_breaks(mut rest: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let Some(at) = memchr::memmem::find(rest, br"\012") {
        path.extend(&rest[..at]);
        path.push(b'\n');
        rest = &rest[at + 4..];
    }
    path.extend(rest);
    OsStr::from_bytes(&path).into()
}

pub(super) fn process_ids() -> BTreeSet<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A part of `/proc/PID/stat`.
pub(super) struct Status {
    pub parent: i32,
    reaped: Duration,
}

impl Status {
    pub fn read(id: i32) -> Option<Self> {
        // The line reads `pid (name) state parent ...`, and the name may hold any byte.
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        // proc(5) counts from 1, so that the state is field 3.
        let field = |number: usize| after_name.split_whitespace().nth(number - 3);
        let ticks = field(16)?.parse::<u64>().ok()? + field(17)?.parse::<u64>().ok()?;
        let reaped = Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64);
        Some(Self { parent: field(4)?.parse().ok()?, reaped })
    }
}

/// The time of all of a process's threads, to the nanosecond. Any process may ask.
fn cpu_time(id: i32) -> Option<Duration> {
    // SAFETY: all zeros is a valid `timespec`, and each call only fills in the value that it is given.
    unsafe {
        let (mut clock, mut time): (libc::clockid_t, libc::timespec) = mem::zeroed();
        let is_read =
            libc::clock_getcpuclockid(id, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0;
        is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// Processor time, by where it was spent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub user: Duration,
    pub kernel: Duration,
}

impl Usage {
    /// That of all descendants that have been waited for.
    pub fn of_children() -> Self {
        // SAFETY: all zeros is a valid `rusage`, and the call only fills it in.
        let usage = unsafe {
            let mut usage: libc::rusage = mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage
        };
        let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        Self { user: duration(usage.ru_utime), kernel: duration(usage.ru_stime) }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            kernel: self.kernel.saturating_sub(earlier.kernel),
        }
    }

    pub fn total(self) -> Duration {
        self.user + self.kernel
    }
}
