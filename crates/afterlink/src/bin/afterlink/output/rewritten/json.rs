//! The report for programs.

use afterlink::{Outcome, TunedFile};
use serde_json::{Map, Value, json};

use super::by_reason;
use crate::output::json::{add_matches, lost_attributes, uncounted};

pub fn several(files: &[TunedFile], list: bool) -> Value {
    let (mut written, mut skipped) = (Vec::new(), Vec::new());
    for TunedFile { input, output, result, .. } in files {
        match result {
            Ok(outcome) => {
                let mut report = rewritten(outcome, list);
                report["input"] = input.to_string_lossy().into();
                report["output"] = output.to_string_lossy().into();
                written.push(report);
            }
            Err(why) => skipped.push(json!({ "input": input.to_string_lossy(), "reason": why.to_string() })),
        }
    }
    let outcomes = files.iter().flat_map(|file| &file.result);
    let moved: usize = outcomes.map(|outcome| outcome.summary.moved.len()).sum();
    json!({ "files": written, "skipped": skipped, "functions_moved": moved })
}

pub fn rewritten(outcome: &Outcome, list: bool) -> Value {
    let summary = &outcome.summary;
    let passes: Map<_, _> =
        summary.passes.iter().map(|(pass, sites)| (pass.name().into(), json!(sites))).collect();
    let reasons: Map<_, _> = by_reason(&summary.left_alone)
        .into_iter()
        .map(|(reason, tally)| {
            (reason.code().into(), json!({ "functions": tally.functions, "bytes": tally.bytes }))
        })
        .collect();
    let refusals = outcome.checker_refusals.iter();
    let refusals =
        refusals.map(|it| json!({ "address": it.address, "name": it.name, "reason": it.fault.to_string() }));
    let mut report = json!({
        "functions": summary.functions,
        "functions_moved": summary.moved.len(),
        "coverage": summary.coverage,
        "uncounted": summary.coverage.map(|_| uncounted(summary.uncounted)),
        "taken_branches_before": summary.taken_branches.map(|(before, _)| before),
        "taken_branches_after": summary.taken_branches.map(|(_, after)| after),
        "input_size": outcome.input_size,
        "output_size": outcome.output_size,
        "code_bytes": summary.code_bytes,
        "passes": passes,
        "left_alone_by_reason": reasons,
        "size_limit": summary.left_out.map(|it| json!({
            "functions": it.functions,
            "bytes": it.bytes,
            "share_of_gain": it.share_of_gain,
        })),
        "earlier_layout": summary.earlier_layout.as_ref().map(|it| json!({
            "maker": it.maker,
            "share_seen": it.share_seen,
            "kept": it.is_kept(),
        })),
        "checker_rejections": outcome.checker_rejections.len(),
        "checker_refusals": Vec::from_iter(refusals),
        "attributes_not_kept": lost_attributes(&outcome.lost_attributes),
        "allocator": outcome.allocator.as_ref().map(|path| path.to_string_lossy()),
        "processes_stopped": outcome.processes_stopped,
        "debug_info": outcome.debug_info.as_ref().map(|debug| json!({
            "functions": debug.functions,
            "read_from": debug.read_from.as_ref().map(|path| path.to_string_lossy()),
            "written": Vec::from_iter(debug.written.iter().map(|path| path.to_string_lossy())),
            "dropped": Vec::from_iter(debug.losses.iter().map(ToString::to_string)),
            "patches_left_out": debug.patches_left_out,
        })),
    });
    add_matches(&mut report, &outcome.matches);
    if list {
        let moved = summary
            .moved
            .iter()
            .map(|function| json!({ "address": function.address, "name": function.name }));
        let left_alone = summary.left_alone.iter().map(|function| {
            json!({
                "address": function.address,
                "size": function.size,
                "name": function.name,
                "reason": function.reason.code(),
                "executed": function.executed,
            })
        });
        report["moved"] = moved.collect();
        report["left_alone"] = left_alone.collect();
    }
    report
}
