//! The one library that an output may load besides its input's: the allocator that its user has asked for.

use afterlink_elf::Binary;
use afterlink_elf::file::Section;
use object::{LittleEndian as LE, elf};

type Entry = elf::Dyn64<LE>;

/// The path of that library, if the loader's strings are the input's and then exactly one more.
pub fn name<'a>(input: &Binary, output: &Binary<'a>) -> Option<&'a [u8]> {
    let added = output.dynamic_strings()?.strip_prefix(input.dynamic_strings()?)?.strip_suffix(&[0])?;
    (added.starts_with(b"/") && !added.contains(&0)).then_some(added)
}

/// How many bytes the output's `section` has gained by that.
pub fn growth(input: &Binary, output: &Binary, section: &Section) -> usize {
    let holds_strings = output.dynamic_strings().is_some_and(|strings| std::ptr::eq(strings, section.data));
    name(input, output).filter(|_| holds_strings).map_or(0, |name| name.len() + 1)
}

/// The input's dynamic entries as they must be in the output, but for the addresses of tables that moved.
///
/// With an added library its entry comes first, and one entry has made way: a second end marker, or one that no loader
/// needs. `DT_RELACOUNT` promises a run of relative relocations, which are applied alike without it.
pub fn expected_entries(input: &Binary, output: &Binary, old: &[Entry], new: &[Entry]) -> Option<Vec<Entry>> {
    let mut entries = old.to_vec();
    let Some(name) = name(input, output) else { return Some(entries) };
    let tag = |entry: &Entry| entry.d_tag.get(LE);
    let gone = old.iter().zip(new.get(1..)?).take_while(|(old, new)| tag(old) == tag(new)).count();
    let dropped = tag(&entries.remove(gone));
    let still_ends = entries.iter().any(|entry| tag(entry) == elf::DT_NULL);
    let is_past_end = old[..gone].iter().any(|entry| tag(entry) == elf::DT_NULL);
    if !still_ends || !(is_past_end || [elf::DT_RELACOUNT, elf::DT_SYMENT].contains(&dropped)) {
        return None;
    }
    let old_size = input.dynamic_value(elf::DT_STRSZ)?;
    for entry in entries.iter_mut().filter(|entry| tag(entry) == elf::DT_STRSZ) {
        entry.d_val.set(LE, old_size + name.len() as u64 + 1);
    }
    let mut needed = *old.first()?;
    needed.d_tag.set(LE, elf::DT_NEEDED);
    needed.d_val.set(LE, old_size);
    entries.insert(0, needed);
    Some(entries)
}
