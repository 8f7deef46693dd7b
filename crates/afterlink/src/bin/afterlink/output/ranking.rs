//! Where a command's time went, for people and for programs.

use std::io::{self, Write};

use afterlink::{Basis, Choice, Overshadowed, RankedFile, Ranking};
use indicatif::HumanCount;
use serde_json::{Value, json};

use super::text::{count, path, printable};

/// A smaller share is not worth a line of its own.
const LEAST_SHOWN: f64 = 0.005;

pub fn text(out: &mut impl Write, ranking: &Ranking) -> io::Result<()> {
    match ranking.basis {
        Basis::Samples(samples) => writeln!(out, "Where the time went, by {} samples", HumanCount(samples))?,
        Basis::Instructions => {
            writeln!(out, "Where the time went, by counted instructions, since sampling is forbidden here")?
        }
    }
    let is_shown = |file: &&RankedFile| file.share >= LEAST_SHOWN || file.choice != Choice::TooLittle;
    let (shown, rest): (Vec<_>, Vec<_>) = ranking.files.iter().partition(is_shown);
    for file in shown {
        let name = match &file.choice {
            Choice::Chosen => path(&file.path),
            choice => format!("{}, left out: {}", path(&file.path), printable(&choice.to_string())),
        };
        if file.share > 0.0 { line(out, file.share, &name)? } else { writeln!(out, "          {name}")? }
    }
    if !rest.is_empty() {
        let files = if rest.len() == 1 { "file" } else { "files" };
        line(out, rest.iter().map(|file| file.share).sum(), &format!("{} more {files}", count(rest.len())))?;
    }
    if ranking.elsewhere >= LEAST_SHOWN {
        line(out, ranking.elsewhere, "code in no file, such as generated code")?;
    }
    line(out, ranking.kernel, "the kernel")?;
    ranking
        .pinned()
        .map_or(Ok(()), |share| line(out, share, "pinned code in these files, which stays where it is"))
}

fn line(out: &mut impl Write, share: f64, what: &str) -> io::Result<()> {
    writeln!(out, "  {:>6}  {what}", percent(share))
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub fn json(ranking: &Ranking) -> Value {
    let describe = |file: &RankedFile| {
        json!({
            "path": file.path.to_string_lossy(),
            "share": file.share,
            "pinned": file.pinned,
            "chosen": file.choice == Choice::Chosen,
            "reason": (file.choice != Choice::Chosen).then(|| file.choice.to_string()),
        })
    };
    json!({
        "basis": if ranking.basis == Basis::Instructions { "instructions" } else { "samples" },
        "files": Vec::from_iter(ranking.files.iter().map(describe)),
        "kernel": ranking.kernel,
        "elsewhere": ranking.elsewhere,
        "pinned": ranking.pinned(),
        "malloc": ranking.malloc(),
    })
}

/// Says that `subject`, such as "The file holds", has little of the time, and what has more.
pub fn little_time(subject: &str, Overshadowed { share, rivals }: &Overshadowed) -> String {
    let own = share
        .filter(|&share| share >= 0.001)
        .map_or("next to none".into(), |share| format!("only {}", percent(share)));
    let named = rivals.iter().map(|(file, share)| match share {
        Some(share) => format!("{} ({})", path(file), percent(*share)),
        None => path(file),
    });
    let named = named.collect::<Vec<_>>().join(", ");
    let place = match (share, rivals.is_empty()) {
        (Some(_), false) => format!(" More is in {named}."),
        (Some(_), true) => " More is in generated code, which cannot be tuned.".into(),
        (None, false) => format!(" It is likely to be in {named}."),
        (None, true) => String::new(),
    };
    format!("{subject} {own} of the time, so expect little gain.{place}")
}

/// The same with the remedy, for files that the user has named.
pub fn overshadowed(subject: &str, overshadowed: &Overshadowed) -> String {
    let remedy = "With no file named, `afterlink tune -o DIR -- COMMAND` finds those that matter.";
    format!("{}\n{remedy}", little_time(subject, overshadowed))
}

pub fn overshadowed_json(Overshadowed { share, rivals }: &Overshadowed) -> Value {
    let rivals = rivals.iter().map(|(file, share)| json!({ "path": file.to_string_lossy(), "share": share }));
    json!({ "share": share, "by": Vec::from_iter(rivals) })
}

pub fn malloc(share: f64) -> String {
    format!(
        "{} of the time is in malloc and free. Another allocator may gain more than tuning: try --allocator, \
         as with libmimalloc.so.2.",
        percent(share)
    )
}
