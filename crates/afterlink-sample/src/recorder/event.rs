//! Opens the kernel's sampling events.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use perf_event_open_sys::bindings as abi;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Method;
use crate::record::{Fields, Layout};
use crate::trace;

/// How much of the stack comes with a sample that is to be traced.
const STACK_BYTES: u32 = 4 << 10;
/// How much may gather in a ring before it is read, unless samples must be read at once.
const BATCH_BYTES: u32 = 32 << 10;
/// How many nanoseconds a thread runs before a single sample: enough for us to have gone to sleep.
const SINGLE_DELAY: u64 = 100_000;

/// The attributes that all events of one recording share.
#[derive(Clone, Copy)]
pub struct Attributes {
    pub method: Method,
    raw: abi::perf_event_attr,
}

impl Attributes {
    /// With `from_exec`, a process is sampled only once it has called `exec`.
    pub fn new(method: Method, frequency: u32, from_exec: bool) -> Self {
        let mut raw = abi::perf_event_attr {
            size: size_of::<abi::perf_event_attr>() as u32,
            type_: abi::PERF_TYPE_SOFTWARE,
            config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: (abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME).into(),
            read_format: abi::PERF_FORMAT_TOTAL_TIME_RUNNING.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        raw.__bindgen_anon_1.sample_freq = frequency.into();
        raw.__bindgen_anon_2.wakeup_watermark = BATCH_BYTES;
        raw.set_watermark(1);
        match method {
            Method::Branches => {
                raw.type_ = abi::PERF_TYPE_HARDWARE;
                raw.config = abi::PERF_COUNT_HW_CPU_CYCLES.into();
                raw.sample_type |= u64::from(abi::PERF_SAMPLE_BRANCH_STACK);
                raw.branch_sample_type = (abi::PERF_SAMPLE_BRANCH_USER | abi::PERF_SAMPLE_BRANCH_ANY).into();
            }
            Method::Traces => {
                raw.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
                raw.sample_regs_user = trace::SAMPLED_REGISTERS;
                raw.sample_stack_user = STACK_BYTES;
                // Every sample wakes the reader. Other records do when the ring is half full.
                raw.set_watermark(0);
                raw.__bindgen_anon_2.wakeup_events = 1;
            }
            Method::Samples => {}
        }
        raw.set_freq(1);
        raw.set_use_clockid(1);
        raw.set_inherit(1);
        raw.set_exclude_kernel(1);
        raw.set_exclude_hv(1);
        raw.set_mmap(1);
        raw.set_mmap2(1);
        raw.set_comm(1);
        raw.set_comm_exec(1);
        raw.set_task(1);
        raw.set_sample_id_all(1);
        raw.set_disabled(from_exec.into());
        raw.set_enable_on_exec(from_exec.into());
        Self { method, raw }
    }

    /// Adds samples of the kernel, which take a privilege, and a count of lost records, which takes Linux 6.0.
    pub fn with_all_that_is_offered(mut self, processor: usize) -> Self {
        let extras: [fn(&mut abi::perf_event_attr); 2] =
            [|raw| raw.set_exclude_kernel(0), |raw| raw.read_format |= u64::from(abi::PERF_FORMAT_LOST)];
        for add in extras {
            let mut richer = self;
            add(&mut richer.raw);
            if richer.open(0, processor).is_ok() {
                self = richer;
            }
        }
        self
    }

    pub fn samples_kernel(&self) -> bool {
        self.raw.exclude_kernel() == 0
    }

    pub fn layout(&self) -> Layout {
        Layout {
            sample_type: self.raw.sample_type,
            read_format: self.raw.read_format,
            branch_sample_type: self.raw.branch_sample_type,
            user_registers: self.raw.sample_regs_user,
            sample_id_all: self.raw.sample_id_all() != 0,
        }
    }

    /// Samples `thread`, and those that it starts, whenever they run on `processor`. Thread 0 is the caller.
    pub fn open(&self, thread: u32, processor: usize) -> io::Result<OwnedFd> {
        open(self.raw, thread as i32, processor, 0)
    }

    /// Samples the threads of the cgroup whose directory is open, whenever they run on `processor`.
    pub fn open_cgroup(&self, directory: &File, processor: usize) -> io::Result<OwnedFd> {
        let mut raw = self.raw;
        raw.set_inherit(0);
        open(raw, directory.as_raw_fd(), processor, abi::PERF_FLAG_PID_CGROUP)
    }

    /// Takes one sample of `thread` on `processor` at once, into the ring of `owner`.
    pub fn open_single(&self, thread: u32, processor: usize, owner: &OwnedFd) -> io::Result<OwnedFd> {
        let mut raw = self.raw;
        raw.__bindgen_anon_1.sample_period = SINGLE_DELAY;
        raw.set_freq(0);
        raw.set_inherit(0);
        raw.set_mmap(0);
        raw.set_mmap2(0);
        raw.set_comm(0);
        raw.set_task(0);
        raw.set_disabled(1);
        raw.set_enable_on_exec(0);
        let event = open(raw, thread as i32, processor, 0)?;
        share_ring(&event, owner)?;
        // SAFETY: the event is open, and the request takes no pointer.
        let status = unsafe { perf_event_open_sys::ioctls::REFRESH(event.as_raw_fd(), 1) };
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(event) }
    }
}

fn open(attributes: abi::perf_event_attr, subject: i32, processor: usize, flags: u32) -> io::Result<OwnedFd> {
    let open = || {
        let (mut attributes, flags) = (attributes, (flags | abi::PERF_FLAG_FD_CLOEXEC).into());
        // SAFETY: `attributes` is a whole, writable structure that states its own size.
        let descriptor = unsafe {
            perf_event_open_sys::perf_event_open(&mut attributes, subject, processor as i32, -1, flags)
        };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    };
    match open() {
        // A server's threads times the processors soon pass the usual soft limit.
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            let maximum = getrlimit(Resource::Nofile).maximum;
            setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
            open()
        }
        result => result,
    }
}

/// What some events have counted, with those that were inherited from them.
#[derive(Default)]
pub struct Totals {
    /// How long their threads ran, in the kernel too.
    pub running: Duration,
    /// Unlike the records that tell of losses, this includes a loss at the very end.
    pub lost: u64,
}

pub fn totals<'a>(events: impl Iterator<Item = &'a OwnedFd>) -> Totals {
    let mut totals = Totals::default();
    for event in events {
        let mut bytes = [0; 24];
        let size = rustix::io::read(event, &mut bytes).unwrap_or(0);
        let mut fields = Fields(&bytes[..size]);
        let [_count, running, lost] = [(); 3].map(|()| fields.u64().unwrap_or(0));
        totals.running += Duration::from_nanos(running);
        totals.lost += lost;
    }
    totals
}

/// Makes `event` write to the ring of `owner`, an event of the same processor.
pub fn share_ring(event: &OwnedFd, owner: &OwnedFd) -> io::Result<()> {
    // SAFETY: both are open events, and the request takes no pointer.
    let status = unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
