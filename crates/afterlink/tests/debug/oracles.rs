//! Asks other people's tools the same questions about an input and its output.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;

use crate::support::Sandbox;

/// Matches no value, and what a variable holds before it is set if that is part of an address.
const UNKNOWN: &str = r"optimized out|\d{7}|e-3";

/// What gdb shows at one breakpoint.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stop {
    /// The function and the line of each frame.
    frames: Vec<String>,
    /// By the frame's number and the name.
    values: BTreeMap<(usize, String), String>,
}

fn lines_with(statement: &str) -> Vec<String> {
    let lines = include_str!("subjects/subject.c").lines().zip(1..);
    lines.filter(|it| it.0.trim() == statement).map(|it| format!("subject.c:{}", it.1)).collect()
}

/// All stops, and how often each breakpoint was hit.
fn stops(sandbox: &Sandbox, file: &str) -> (BTreeSet<Stop>, Vec<usize>) {
    let log = sandbox.run(&format!("timeout 100 gdb -batch -nx -x stops.gdb {file} 2>&1"));
    assert!(log.contains("exited normally"), "{file} does not survive its breakpoints:\n{log}");
    assert!(!log.contains("afterlink."), "gdb shows a name that is not the program's:\n{log}");
    let frame = Regex::new(r"^#\d+ +(.*?) \((.*)\) at (\S+)$").unwrap();
    let unknown = Regex::new(UNKNOWN).unwrap();
    let filled = lines_with("total += mix(values[at]) & 15;").remove(0);
    let each = log.split("@stop\n").skip(1).map(|text| {
        let mut stop = Stop { frames: Vec::new(), values: BTreeMap::new() };
        for line in text.lines().take_while(|&line| line != "@end") {
            // gdb goes on past a copy of `main`.
            let is_outside = stop.frames.last().is_some_and(|last| last.starts_with("main "));
            if let Some(found) = frame.captures(line).filter(|_| !is_outside) {
                let arguments = found[2].split(", ").filter_map(|argument| argument.split_once('='));
                stop.values
                    .extend(arguments.map(|(name, value)| ((stop.frames.len(), name.into()), value.into())));
                stop.frames.push(format!("{} {}", &found[1], &found[3]));
            } else if let Some((name, value)) = line.split_once(" = ").filter(|_| !line.starts_with('#')) {
                stop.values.entry((0, name.into())).or_insert(value.into());
            }
        }
        // The array of variable size is filled late.
        let is_filled = stop.frames[0].ends_with(&filled);
        stop.values.retain(|(_, name), value| !unknown.is_match(value) && (name != "values" || is_filled));
        stop
    });
    let table = log.split_once("@hits").unwrap().1.split(" breakpoint     keep").skip(1);
    let hits = table.map(|entry| {
        entry.split_once("already hit ").map_or(0, |it| it.1.split(' ').next().unwrap().parse().unwrap())
    });
    (each.collect(), hits.collect())
}

/// Every stop in `input` must come in `output` too, with the same frames and values.
pub fn assert_gdb_agrees(sandbox: &Sandbox, input: &str, output: &str) {
    let ((before, old_hits), (after, new_hits)) = (stops(sandbox, input), stops(sandbox, output));
    assert!(old_hits.len() > 90 && old_hits.len() == new_hits.len());
    for (number, (old, new)) in (1..).zip(old_hits.iter().zip(new_hits)) {
        assert!(
            new >= *old,
            "breakpoint {number} is hit {old} times in {input}, and {new} times in {output}"
        );
    }
    // A jump may have no copy. The breakpoint is then hit where it leads, and gdb shows that line.
    let jumps = lines_with("break;");
    assert!(before.len() > 100, "{input} stops only {} times", before.len());
    let (mut shown, mut lost) = (0, 0);
    for old in before.iter().filter(|stop| !jumps.iter().any(|line| stop.frames[0].ends_with(line))) {
        let agrees = |new: &&Stop| {
            new.frames == old.frames
                && old.values.iter().all(|(name, value)| new.values.get(name).is_none_or(|it| it == value))
        };
        let missing = |new: &Stop| old.values.keys().filter(|name| !new.values.contains_key(name)).count();
        let Some(fewest) = after.iter().filter(agrees).map(missing).min() else {
            let similar: Vec<_> = after.iter().filter(|new| new.frames[0] == old.frames[0]).take(4).collect();
            panic!("{output} lacks {old:?}; it has {similar:?}");
        };
        (shown, lost) = (shown + old.values.len(), lost + fewest);
    }
    // Values that gdb works out from a caller go missing where the callee has left its copy.
    assert!(lost * 50 <= shown, "{output} lacks {lost} of {shown} values");
}

/// The bytes of each instruction that does not depend on its address, and what `symbolizer` says of it.
fn symbolized(sandbox: &Sandbox, symbolizer: &str, file: &str, section: &str) -> Vec<(String, Vec<String>)> {
    let listing = sandbox.run(&format!("objdump -dw -j {section} {file}"));
    // A move or a save that was put off counts as part of the line where it is made at last.
    let added = Regex::new(r"^(j|nop|int3|push|(mov|xchg) +%\w+,%\w+$)").unwrap();
    let instructions = listing.lines().filter_map(|line| {
        let [address, bytes, text] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        let is_own = !added.is_match(text) && !text.contains(['<', '#']);
        is_own.then(|| (format!("0x{}", address.trim().trim_end_matches(':')), bytes.trim().to_owned()))
    });
    let (addresses, bytes): (Vec<_>, Vec<_>) = instructions.unzip();
    std::fs::write(sandbox.path("addresses"), addresses.join("\n")).unwrap();
    let answers = sandbox.run(&format!("{symbolizer} -afi -e {file} < addresses"));
    let frames = answers
        .split("0x")
        .skip(1)
        .map(|answer| answer.lines().skip(1).map(|it| it.trim_end_matches(".cold").to_owned()).collect());
    bytes.into_iter().zip(frames).collect()
}

/// Each copied instruction must get the frames of an original with the same bytes, and then those of the calls
/// that were inlined. Returns how many have such calls.
pub fn assert_symbolizer_agrees(sandbox: &Sandbox, symbolizer: &str, input: &str, output: &str) -> usize {
    let mut originals = BTreeMap::<_, Vec<_>>::new();
    for (bytes, frames) in symbolized(sandbox, symbolizer, input, ".text") {
        originals.entry(bytes).or_default().push(frames);
    }
    // The start-up code has no debug information.
    let is_described = |frames: &&Vec<String>| {
        frames[0] != "??" && (frames[1].contains("subject.c") || frames[1].contains("leaves.c"))
    };
    let described: BTreeSet<_> =
        originals.values().flatten().filter(is_described).map(|frames| &frames[0]).collect();
    let (mut matched, mut inlined) = (0, 0);
    for (bytes, frames) in symbolized(sandbox, symbolizer, output, ".afterlink.text") {
        // Guards and tests have no original.
        let has_original =
            |all: &&Vec<_>| described.contains(&frames[0]) && all.iter().any(|it| is_described(&it));
        let Some(candidates) = originals.get(&bytes).filter(has_original) else {
            continue;
        };
        let found = candidates.iter().find(|old| frames.starts_with(old));
        let old = found.unwrap_or_else(|| {
            panic!("{symbolizer}: {bytes} in {output} is {frames:?}, not one of {candidates:?}")
        });
        matched += 1;
        inlined += usize::from(frames.len() > old.len());
    }
    assert!(matched > 100, "{symbolizer} describes only {matched} instructions of {output}");
    inlined
}

/// `command` must have no kind of complaint about `output` that it does not have about `input`.
pub fn assert_nothing_new(sandbox: &Sandbox, command: &str, pattern: &str, input: &str, output: &str) {
    let numbers = Regex::new("0x[0-9a-f]+|[0-9]+").unwrap();
    let complaints = |file: &str| -> BTreeSet<String> {
        let lines = sandbox.run(&format!(
            "timeout 60 {command} {file} > said 2>&1 || [ $? = 1 ]; grep -E '{pattern}' said || true"
        ));
        lines
            .lines()
            .map(|line| {
                numbers.replace_all(&line.replace(input, "").replace(output, ""), "").replace(' ', "")
            })
            .collect()
    };
    let (before, after) = (complaints(input), complaints(output));
    assert!(
        after.is_subset(&before),
        "{command} finds in {output}: {:?}",
        Vec::from_iter(after.difference(&before))
    );
}
