//! Writes a profile as BOLT lays it out.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::{Block, Counts, Yaml};

impl Yaml {
    /// Writes the text. Equal counts give equal bytes, in whatever order they were added.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let header = self.header.clone().unwrap_or_default();
        writeln!(out, "---\nheader:\n  profile-version: 1")?;
        writeln!(out, "  binary-name:     {}", Quoted(&header.binary_name))?;
        writeln!(out, "  binary-build-id: {}", Quoted(&header.build_id))?;
        writeln!(out, "  profile-flags:   [ {} ]", if header.holds_samples { "sample" } else { "lbr" })?;
        writeln!(out, "  profile-origin:  afterlink")?;
        writeln!(out, "  profile-events:  {}", Quoted(&header.events))?;
        writeln!(out, "  dfs-order:       {}", header.is_depth_first)?;
        if !header.hash_function.is_empty() {
            writeln!(out, "  hash-func:       {}", Quoted(&header.hash_function))?;
        }
        writeln!(out, "functions:{}", if self.functions.is_empty() { "       []" } else { "" })?;
        let ids: FxHashMap<&str, u64> = self.functions.keys().map(|name| &**name).zip(1..).collect();
        for (name, function) in &self.functions {
            writeln!(out, "  - name:            {}", Quoted(name))?;
            writeln!(out, "    fid:             {}", ids[&**name])?;
            writeln!(out, "    hash:            {:#X}", function.hash)?;
            writeln!(out, "    exec:            {}", function.calls)?;
            if function.external_calls > 0 {
                writeln!(out, "    extern:          {}", function.external_calls)?;
            }
            writeln!(out, "    nblocks:         {}", function.block_count)?;
            if !function.blocks.is_empty() {
                writeln!(out, "    blocks:")?;
            }
            for (&number, block) in &function.blocks {
                write_block(out, number, block, &ids)?;
            }
        }
        writeln!(out, "...")
    }
}

fn write_block(
    out: &mut impl Write,
    number: u64,
    block: &Block,
    ids: &FxHashMap<&str, u64>,
) -> io::Result<()> {
    writeln!(out, "      - bid:             {number}")?;
    writeln!(out, "        insns:           {}", block.instructions)?;
    writeln!(out, "        hash:            {:#X}", block.hash)?;
    for (key, count) in [("exec:  ", block.entries), ("events:", block.samples)] {
        if count > 0 {
            writeln!(out, "        {key}          {count}")?;
        }
    }
    let calls = block.calls.iter().map(|(call, counts)| {
        let callee = call.callee.as_deref().and_then(|name| ids.get(name)).unwrap_or(&0);
        let entry = if call.entry > 0 { format!(", disc: {}", call.entry) } else { String::new() };
        format!("{{ off: {:#X}, fid: {callee}{entry}, {counts} }}", call.offset)
    });
    let successors = block.successors.iter().map(|(to, counts)| format!("{{ bid: {to}, {counts} }}"));
    for (key, items) in [("calls:", Vec::from_iter(calls)), ("succ: ", Vec::from_iter(successors))] {
        if !items.is_empty() {
            writeln!(out, "        {key}           [ {} ]", items.join(", "))?;
        }
    }
    Ok(())
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "cnt: {}", self.count)?;
        if self.mispredictions > 0 { write!(formatter, ", mis: {}", self.mispredictions) } else { Ok(()) }
    }
}

/// Any text as one scalar.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' => write!(formatter, "\\{character}")?,
                ' '..='~' => formatter.write_char(character)?,
                _ => write!(formatter, "\\U{:08X}", u32::from(character))?,
            }
        }
        formatter.write_char('"')
    }
}
