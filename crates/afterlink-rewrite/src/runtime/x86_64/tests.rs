//! Runs the linked runtime in this process and its children.

mod harness;

use std::arch::asm;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, io, thread};

use afterlink_profile::{IndirectCount, Profile, live};
use harness::{ARCH_GET_FS, ARCH_SET_FS, FUNCTION, Loaded, Scene, fork, gs_base, layout, set_gs_base, wait};

#[test]
fn hooks_preserve_all_registers_and_flags() {
    const FLAGS: [u64; 9] = [0, 0x1, 0x4, 0x10, 0x40, 0x80, 0x400, 0x800, 0xcd5];
    for (case, flags) in FLAGS.into_iter().enumerate() {
        for sharded in [true, false] {
            let scene = Scene::new();
            let program = scene.load(sharded);
            // Each hook takes its slow path and then its fast one.
            for hook in [program.enter, program.enter, program.record, program.record] {
                harness::assert_state_survives(hook, flags, case as u64);
            }
        }
    }
}

#[test]
fn runs_add_up_in_a_file_that_is_missing_empty_unfinished_or_ready() {
    let preparations: [fn(&Scene); 4] = [
        |_| {},
        |scene| fs::write(&scene.path, b"").unwrap(),
        |scene| fs::write(&scene.path, &layout(1).description()[..live::HEADER_SIZE + 3]).unwrap(),
        |scene| layout(1).create(&scene.path).unwrap(),
    ];
    for prepare in preparations {
        let scene = Scene::new();
        prepare(&scene);
        scene.load(true).run(5);
        layout(1).create(&scene.path).unwrap();
        scene.load(false).run(7);
        assert_eq!(scene.count(), 12);
    }
}

#[test]
fn racing_processes_make_one_file_and_lose_nothing_to_a_kill() {
    let scene = Scene::new();
    let program = scene.load(true);
    let (reader, writer) = io::pipe().unwrap();
    let children = [(); 6].map(|()| {
        fork(|| {
            program.run(0);
            // Counting takes turns, since two processes may draw the same shard.
            (&reader).read_exact(&mut [0]).unwrap();
            program.run(100);
            io::Write::write_all(&mut &writer, &[0]).unwrap();
            // SAFETY: only this child is killed.
            unsafe { libc::kill(libc::getpid(), libc::SIGKILL) };
        })
    });
    io::Write::write_all(&mut &writer, &[0]).unwrap();
    assert_eq!(children.map(wait), [libc::SIGKILL; 6]);
    assert_eq!(scene.count(), 600);
    assert_eq!(fs::metadata(&scene.path).unwrap().permissions().mode() & 0o777, live::FILE_MODE);
}

#[test]
fn a_forked_child_picks_its_own_shard_and_no_descriptor_stays_open() {
    let scene = Scene::new();
    let program = scene.load(true);
    let free_descriptor = || File::open("/dev/null").unwrap().as_raw_fd();
    let worker = || {
        program.run(10);
        assert_eq!(gs_base(), u64::from(std::process::id()) % live::SHARDS * live::STRIPE_SIZE);
    };
    let server = fork(|| {
        let before = free_descriptor();
        worker();
        assert_eq!(free_descriptor(), before);
        for _ in 0..20 {
            assert_eq!(wait(fork(worker)), 0);
        }
    });
    assert_eq!(wait(server), 0);
    assert_eq!(scene.count(), 210);
}

#[test]
fn threads_spread_over_shards_on_which_two_files_agree() {
    const THREADS: usize = 40;
    let scenes = [Scene::new(), Scene::new()];
    let programs = scenes.each_ref().map(|scene| scene.load(true));
    let (all_started, turn) = (Barrier::new(THREADS), std::sync::Mutex::new(()));
    let work = || {
        all_started.wait();
        let bases = programs.each_ref().map(|program| {
            program.run(0);
            gs_base()
        });
        assert_eq!(bases[0], bases[1]);
        let _turn = turn.lock();
        programs.iter().for_each(|program| program.run(50));
        bases[0]
    };
    let mut bases =
        thread::scope(|scope| [(); THREADS].map(|()| scope.spawn(work)).map(|t| t.join().unwrap()));
    bases.sort_unstable();
    assert!(bases.chunk_by(u64::eq).count() > 3, "{bases:?}");
    assert!(!bases.contains(&(u64::from(std::process::id()) % live::SHARDS * live::STRIPE_SIZE)));
    assert_eq!(scenes.each_ref().map(Scene::count), [50 * THREADS as u64; 2]);
}

#[test]
fn a_known_thread_makes_no_system_call() {
    for sharded in [true, false] {
        let scene = Scene::new();
        let program = scene.load(sharded);
        let child = fork(|| {
            program.run(1);
            // SAFETY: from here on the kernel kills this child for any call but `exit`.
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) };
            program.run(1000);
            program.transfer(FUNCTION, 0);
            // SAFETY: ends the child's only thread.
            unsafe { libc::syscall(libc::SYS_exit, 0) };
        });
        assert_eq!((wait(child), scene.count()), (0, 1001));
    }
}

/// Enters `times` times with a null `fs` base, as a static program does before libc has started.
fn enter_without_thread_pointer(program: &Loaded, times: u64) {
    let thread_pointer = harness::segment_base(ARCH_GET_FS);
    // SAFETY: only the hook runs before `fs` is restored.
    unsafe {
        asm!(
            "mov eax, {call}", "xor esi, esi", "syscall",
            "2:", "call {enter}", "dec {times}", "jnz 2b",
            "mov eax, {call}", "mov rsi, {thread_pointer}", "syscall",
            call = const libc::SYS_arch_prctl,
            enter = in(reg) program.enter,
            times = inout(reg) times => _,
            thread_pointer = in(reg) thread_pointer,
            in("rdi") ARCH_SET_FS, out("rax") _, out("rsi") _, out("rcx") _, out("r11") _,
        );
    }
}

#[test]
fn a_null_fs_is_never_read_and_ever_more_rarely_asked_for() {
    let scene = Scene::new();
    let program = scene.load(true);
    let child = fork(|| {
        enter_without_thread_pointer(&program, 100_000);
        // The slow path would put the base right.
        let own_base = gs_base();
        let other_base = if own_base == 0 { live::STRIPE_SIZE } else { 0 };
        set_gs_base(other_base);
        enter_without_thread_pointer(&program, 10);
        assert_eq!(gs_base(), other_base);
        program.run(20_000);
        assert_eq!(gs_base(), own_base);
    });
    assert_eq!((wait(child), scene.count()), (0, 20_000));
}

#[test]
fn a_gs_base_of_the_program_is_left_alone() {
    for (sharded, base) in [(true, 0x7000_0000), (true, 8), (false, live::STRIPE_SIZE), (false, 0)] {
        let scene = Scene::new();
        let program = scene.load(sharded);
        let child = fork(|| {
            set_gs_base(base);
            program.run(0);
            program.run(0);
            assert_eq!(gs_base(), base);
        });
        assert_eq!(wait(child), 0);
    }
}

#[test]
fn indirect_targets_become_link_time_addresses() {
    for sharded in [true, false] {
        let scene = Scene::new();
        let program = scene.load(sharded);
        program.run(1);
        let image = program.image();
        for target in [image.start - 1, image.end, 0, u64::MAX] {
            program.transfer(FUNCTION, target);
        }
        for frequency in 1..=20 {
            (0..frequency).for_each(|_| program.transfer(FUNCTION + 5, image.start + frequency));
        }
        let frequent = (13..=20).map(|count| (FUNCTION + 5, Some(harness::IMAGE_BASE + count), count));
        let expected: Vec<_> = std::iter::once((FUNCTION, None, 4))
            .chain(frequent)
            .map(|(site, target, count)| IndirectCount { site, target, count })
            .collect();
        assert_eq!(Profile::read(&scene.path).unwrap().functions[0].indirect, expected);
    }
}

#[test]
fn a_table_keeps_nearly_all_at_half_load_and_drops_its_overflow() {
    let scene = Scene::new();
    let program = scene.load(true);
    program.run(1);
    let geometry = layout(1).geometry();
    let entries = geometry.table_size / live::TABLE_ENTRY_SIZE;
    let record = |pairs: u64| {
        (0..pairs).for_each(|n| program.transfer(FUNCTION + n / 4, program.image().start + n % 4 * 16));
        Profile::read(&scene.path).unwrap().functions[0].indirect.len() as u64
    };
    assert!(record(entries / 2) >= entries / 2 * 99 / 100);
    assert!(record(entries * 8) <= entries);
    assert_eq!(scene.count(), 1);
}

#[test]
fn a_reset_holds_against_a_hot_loop() {
    const WARM_UP: u64 = 1 << 40;
    let scene = Scene::new();
    let program = scene.load(false);
    program.run(1);
    program.add(WARM_UP);
    let (started, stop) = (Barrier::new(2), AtomicBool::new(false));
    let result = thread::scope(|scope| {
        scope.spawn(|| {
            started.wait();
            while !stop.load(Relaxed) {
                program.add(1);
            }
        });
        started.wait();
        let result = live::reset(&scene.path);
        stop.store(true, Relaxed);
        result
    });
    result.unwrap();
    program.run(1);
    assert!(scene.count() < WARM_UP);
}

/// What a child writes to standard error when it runs twice after `prepare`.
fn warnings(scene: &Scene, prepare: impl Fn()) -> String {
    let program = scene.load(true);
    let log = tempfile::NamedTempFile::new().unwrap();
    let child = fork(|| {
        // SAFETY: replaces the child's standard error.
        unsafe { libc::dup2(log.as_raw_fd(), 2) };
        prepare();
        program.run(3);
        program.transfer(FUNCTION, 0);
        assert_eq!(wait(fork(|| program.run(3))), 0);
    });
    assert_eq!(wait(child), 0);
    fs::read_to_string(log.path()).unwrap()
}

#[test]
fn an_unopenable_file_costs_one_warning() {
    let mut scene = Scene::new();
    scene.path.push("missing");
    let expected = format!(
        "afterlink: this run is not counted: cannot use {}: errno 2; \
         make it writable, with room on its disk, or set AFTERLINK_PROFILE to another path\n",
        scene.path.display()
    );
    assert_eq!(warnings(&scene, || {}), expected);
}

#[test]
fn other_files_are_left_alone() {
    let scene = Scene::new();
    layout(2).create(&scene.path).unwrap();
    for contents in [fs::read(&scene.path).unwrap(), b"notes".to_vec(), vec![0; 1 << 22]] {
        fs::write(&scene.path, &contents).unwrap();
        assert!(warnings(&scene, || {}).contains("it is not this program's counter file; remove it"));
        assert!(fs::read(&scene.path).unwrap() == contents);
    }
}

#[test]
fn a_file_that_cannot_grow_is_emptied_and_raises_no_signal() {
    let scene = Scene::new();
    let limit = libc::rlimit { rlim_cur: 8192, rlim_max: 8192 };
    // SAFETY: the argument is a valid limit.
    let warning = warnings(&scene, || unsafe { _ = libc::setrlimit(libc::RLIMIT_FSIZE, &limit) });
    assert!(warning.contains("errno 27;"), "{warning}");
    assert_eq!(fs::metadata(&scene.path).unwrap().len(), 0);
}

#[test]
fn the_environment_overrides_the_path() {
    let scene = Scene::new();
    if env::var_os("AFTERLINK_PROFILE").is_some() {
        return scene.load(true).run(9);
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .envs([("AAFTERLINK_PROFILE", "x".repeat(5000)), ("AFTERLINK_PROFILE2", "x".into())])
        .env("AFTERLINK_PROFILE", &scene.path)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(scene.count(), 9);
}
