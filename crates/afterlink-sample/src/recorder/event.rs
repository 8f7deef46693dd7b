//! Opens the kernel's sampling events.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings as abi;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Method;
use crate::record::Layout;
use crate::trace;

/// How much of the stack comes with a sample that is to be traced.
const STACK_BYTES: u32 = 4 << 10;
/// How much may gather in a ring before it is read, unless samples must be read at once.
const BATCH_BYTES: u32 = 32 << 10;

/// The attributes that all events of one recording share.
pub struct Attributes(abi::perf_event_attr);

impl Attributes {
    /// With `from_exec`, a process is sampled only once it has called `exec`.
    pub fn new(method: Method, frequency: u32, from_exec: bool) -> Self {
        let mut attributes = abi::perf_event_attr {
            size: size_of::<abi::perf_event_attr>() as u32,
            type_: abi::PERF_TYPE_SOFTWARE,
            config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: (abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME).into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attributes.__bindgen_anon_1.sample_freq = frequency.into();
        attributes.__bindgen_anon_2.wakeup_watermark = BATCH_BYTES;
        match method {
            Method::Branches => {
                attributes.type_ = abi::PERF_TYPE_HARDWARE;
                attributes.config = abi::PERF_COUNT_HW_CPU_CYCLES.into();
                attributes.sample_type |= u64::from(abi::PERF_SAMPLE_BRANCH_STACK);
                attributes.branch_sample_type =
                    (abi::PERF_SAMPLE_BRANCH_USER | abi::PERF_SAMPLE_BRANCH_ANY).into();
            }
            Method::Traces => {
                attributes.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
                attributes.sample_regs_user = trace::SAMPLED_REGISTERS;
                attributes.sample_stack_user = STACK_BYTES;
                attributes.__bindgen_anon_2.wakeup_watermark = 1;
            }
            Method::Samples => {}
        }
        attributes.set_freq(1);
        attributes.set_watermark(1);
        attributes.set_use_clockid(1);
        attributes.set_inherit(1);
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.set_sample_id_all(1);
        attributes.set_disabled(from_exec.into());
        attributes.set_enable_on_exec(from_exec.into());
        Self(attributes)
    }

    pub fn layout(&self) -> Layout {
        Layout {
            sample_type: self.0.sample_type,
            read_format: self.0.read_format,
            branch_sample_type: self.0.branch_sample_type,
            user_registers: self.0.sample_regs_user,
            sample_id_all: self.0.sample_id_all() != 0,
        }
    }

    /// Samples `thread`, and those that it starts, whenever they run on `processor`. Thread 0 is the caller.
    pub fn open(&self, thread: u32, processor: usize) -> io::Result<OwnedFd> {
        let open = || {
            let (mut attributes, flags) = (self.0, abi::PERF_FLAG_FD_CLOEXEC.into());
            // SAFETY: `attributes` is a whole, writable structure that states its own size.
            let descriptor = unsafe {
                perf_event_open_sys::perf_event_open(
                    &mut attributes,
                    thread as i32,
                    processor as i32,
                    -1,
                    flags,
                )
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
}

/// Makes `event` write to the ring of `owner`, an event of the same processor.
pub fn share_ring(event: &OwnedFd, owner: &OwnedFd) -> io::Result<()> {
    // SAFETY: both are open events, and the request takes no pointer.
    let status = unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
