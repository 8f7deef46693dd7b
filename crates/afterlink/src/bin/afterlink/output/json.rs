//! The parts that reports for programs share. `docs/commands.md` describes every key.

use afterlink::{LostAttribute, Match, Uncounted};
use serde_json::{Value, json};

pub fn error(message: &str) -> Value {
    json!({ "error": message })
}

pub fn add_matches(report: &mut Value, matches: &[Match]) {
    let each = matches.iter().map(|it| {
        json!({ "path": it.path.as_ref().map(|path| path.to_string_lossy()), "format": it.format, "matched": it.share, "records_lost": it.records_lost })
    });
    report["profiles"] = each.collect();
    report["profile_matched"] = matches.iter().map(|it| it.share).reduce(f64::min).into();
}

pub fn uncounted(uncounted: Uncounted) -> Value {
    json!({ "functions": uncounted.functions, "bytes": uncounted.bytes, "called": uncounted.called })
}

pub fn lost_attributes(lost: &[LostAttribute]) -> Value {
    lost.iter().map(|it| json!({ "name": it.name, "reason": it.reason })).collect()
}
