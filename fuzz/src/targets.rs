//! What is done with arbitrary bytes, by libFuzzer and by the test `bad_input`. None of it may panic.

use afterlink_analysis::{Function, Program};
use afterlink_elf::{Binary, map};
use afterlink_flow::frequency::block_frequencies;
use afterlink_profile::{Aggregated, Fdata, Profile, Recording, live};
use afterlink_rewrite::{Options, instrument, optimize, stress};
use afterlink_verify::verify;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::perf_data;
use super::subject::{self, BINARY, BUILDS, PROGRAM, TRAINED};

/// One reader, and all that is done with what it returns.
pub struct Target {
    pub name: &'static str,
    /// Sound inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Returns `None` if the input was refused.
    pub run: fn(&[u8]) -> Option<()>,
}

pub const TARGETS: &[Target] = &[
    Target { name: "elf", seeds: || BUILDS.to_vec(), run: rewrite },
    Target { name: "output", seeds: outputs, run: check },
    Target { name: "stored", seeds: || vec![subject::profile().to_bytes()], run: stored_profile },
    Target { name: "live", seeds: live_starts, run: live_profile },
    Target { name: "text", seeds: text_profiles, run: text_profile },
    Target { name: "perf", seeds: perf_data::seeds, run: perf_recording },
    Target { name: "llvm", seeds: || vec![include_bytes!("subject.ll").to_vec()], run: llvm_text },
];

fn rewrite(bytes: &[u8]) -> Option<()> {
    let binary = Binary::parse(bytes).ok()?;
    let program = Program::scan(&binary);
    // Pinned functions can be looked at.
    for extent in program.functions.iter().filter(|extent| extent.pin.is_some()) {
        let _ = Function::recover(&program, extent).map(|function| function.cfg());
    }
    let shuffled = stress(&program, 1, &Options::default()).ok()?;
    let (instrumented, _) = instrument(&program, "/unused".as_ref(), &Options::default()).ok()?;
    for output in [shuffled, instrumented] {
        let output = Binary::parse(&output.bytes).expect("what afterlink writes, it can read");
        // A fault with an origin only pins a function. Any other is reported as a bug in afterlink.
        let faults = verify(&binary, &output).err().unwrap_or_default();
        assert!(faults.iter().all(|fault| fault.origin.is_some()), "{faults:x?}");
    }
    Some(())
}

fn outputs() -> Vec<Vec<u8>> {
    let optimized = optimize(&PROGRAM, &subject::profile(), &Options::default()).unwrap();
    vec![stress(&PROGRAM, 1, &Options::default()).unwrap().bytes, optimized.bytes, TRAINED.0.clone()]
}

fn check(bytes: &[u8]) -> Option<()> {
    let output = Binary::parse(bytes).ok()?;
    if let Some(Ok(pieces)) = output.section(map::MAP_SECTION).map(|section| map::decode(section.data)) {
        assert_eq!(map::decode(&map::encode(pieces.iter().copied())).unwrap(), pieces);
    }
    verify(&BINARY, &output).ok().map(drop)
}

fn llvm_text(bytes: &[u8]) -> Option<()> {
    for function in afterlink_llvm::parse(bytes).ok()? {
        assert_eq!(block_frequencies(&function.cfg, &function.weights).len(), function.blocks.len());
    }
    Some(())
}

/// However wrong its counts and shapes are, a profile must give a sound output.
fn use_profile(mut profile: Profile) -> Option<()> {
    assert_eq!(Profile::parse(&profile.to_bytes()).unwrap(), profile);
    // As a profile of another build, it is matched by content.
    profile.binary = 0;
    Recording::Shaped(profile.clone()).fit(&PROGRAM);
    profile.binary = BINARY.identity();
    let output = optimize(&PROGRAM, &profile, &Options::default()).ok()?;
    verify(&BINARY, &Binary::parse(&output.bytes).unwrap()).unwrap();
    profile.merge(subject::profile()).ok()
}

fn text_profiles() -> Vec<Vec<u8>> {
    let mut texts = vec![Vec::new(); 3];
    Fdata::of_branches(&subject::profile(), &PROGRAM).unwrap().write(&mut texts[0]).unwrap();
    Fdata::of_samples(&subject::profile(), &PROGRAM).unwrap().write(&mut texts[1]).unwrap();
    for [first, second] in PROGRAM.branches.array_windows().take(12) {
        let (site, target, next) = (first.site, first.target, second.site);
        let lines = format!(
            "B {site:x} {target:x} 900 3\nF {site:x} {next:x} 70\nT {site:x} {target:x} {next:x} 5\n"
        );
        texts[2].extend(lines.bytes());
    }
    texts
}

/// BOLT's text formats.
fn text_profile(bytes: &[u8]) -> Option<()> {
    let (mut fdata, mut aggregated) = (Fdata::default(), Aggregated::default());
    let mut yaml = afterlink_profile::Yaml::default();
    let recording = match fdata.add_text(bytes, 1) {
        _ if bytes.starts_with(b"---") => yaml.add_text(bytes, 1).ok().map(|()| Recording::Yaml(yaml))?,
        Ok(()) => Recording::Fdata(fdata),
        Err(_) => aggregated.add_text(bytes, 1).ok().map(|()| Recording::Aggregated(aggregated))?,
    };
    recording.write(&mut Vec::new()).unwrap();
    use_profile(recording.fit(&PROGRAM).profile)
}

fn perf_recording(bytes: &[u8]) -> Option<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let sampled = afterlink_sample::perf::read(file.path(), &BINARY, perf_data::PATH.as_ref()).ok()?;
    use_profile(sampled.events.into_profile(&PROGRAM))
}

/// Checksums are made right, or nothing behind them would be reached.
fn stored_profile(bytes: &[u8]) -> Option<()> {
    let _ = Profile::parse(bytes);
    let (body, _) = bytes.split_last_chunk::<8>()?;
    use_profile(Profile::parse(&[body, &xxh3_64(body).to_le_bytes()].concat()).ok()?)
}

/// The description and the first shard's counters, then the used entries of the tables. The rest is zeros.
fn live_starts() -> Vec<Vec<u8>> {
    let (start, tables) = TRAINED.1.split_at(2 * live::STRIPE_SIZE as usize);
    let used = tables.chunks(live::TABLE_ENTRY_SIZE as usize).filter(|it| it.iter().any(|&byte| byte != 0));
    vec![start.iter().chain(used.flatten()).copied().collect()]
}

fn live_profile(bytes: &[u8]) -> Option<()> {
    let _ = Profile::parse(bytes);
    let mut file = TRAINED.1.clone();
    let (start, entries) = bytes.split_at_checked(2 * live::STRIPE_SIZE as usize)?;
    file[..start.len()].copy_from_slice(start);
    let tail = file.len().checked_sub(entries.len())?;
    file[tail..].copy_from_slice(entries);
    seal_live(&mut file);
    use_profile(Profile::parse(&file).ok()?)
}

/// Renews the checksums of the records and of the header, as far as the index lies within the file.
fn seal_live(file: &mut [u8]) -> Option<()> {
    let number = |field: &[u8]| u32::from_le_bytes(field.try_into().unwrap()) as usize;
    let (header, rest) = file.split_at_mut(live::HEADER_SIZE);
    let (index, mut records) = rest.split_at_mut_checked(12 * number(&header[12..16]))?;
    for entry in index.chunks_mut(12) {
        let Some(record) = records.split_off_mut(..number(&entry[4..8])) else { break };
        entry[8..].copy_from_slice(&(xxh3_64(record) as u32).to_le_bytes());
    }
    header[56..].fill(0);
    let checksum = xxh3_64_with_seed(index, xxh3_64(header));
    header[56..].copy_from_slice(&checksum.to_le_bytes());
    Some(())
}
