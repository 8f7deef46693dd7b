//! The flags of BOLT 22 that change nothing here. They must be known all the same, to tell them from typing
//! errors, and their values from the input.

/// Switches that ask for what afterlink does anyway, or that work around a need that it lacks.
const MET_SWITCHES: &str = "
    allow-stripped ba basic-events dyno-stats enable-bat infer-stale-profile inline-all inline-ap
    inline-small-functions instrument-calls instrumentation-no-counters-clear instrumentation-wait-forks
    nl no-huge-pages pa relocs reorder-functions-use-hot-size split-all-cold split-eh
    tail-duplication-const-copy-propagation update-debug-sections use-gnu-stack";

/// The same, with a value.
const MET_SETTINGS: &str = "
    instrumentation-binpath instrumentation-sleep-time jump-tables";

/// Those of the switches that cannot be turned off.
const ALWAYS_ON: &str = "infer-stale-profile instrument-calls split-all-cold split-eh";

/// Switches with no counterpart.
const UNUSED_SWITCHES: &str = "
    align-blocks alt-inst-has-padlen asm-dump assume-abi cg-from-perf-data
    cg-ignore-recursive-calls cg-use-split-hot-size check-encoding clone-constant-island
    compact-code-model conservative-instrumentation create-debug-names-section debug-skeleton-cu
    dot-tooltip-code dump-alt-instructions dump-data dump-dot-all dump-linux-exceptions dump-orc
    dump-para-sites dump-pci-fixups dump-smp-locks dump-static-calls dump-static-keys dyno-stats-all
    elim-link-veneers eliminate-unreachable equalize-bb-counts fail-on-invalid-padding filter-mem-profile
    fix-block-counts fix-func-counts force-data-relocations force-patch frame-opt-rm-stores group-stubs
    hot-data hot-functions-at-end hot-text icp-eliminate-loads icp-inline icp-jt-targets
    icp-jump-tables-targets icp-old-code-sequence icp-use-mp ignore-interrupt-lbr
    impute-trace-fall-through indirect-call-promotion-use-mispredicts infer-fall-throughs inline-memcpy
    instrument-hot-only iterative-guess jt-footprint-optimize-for-icache jt-footprint-reduction
    keep-aranges keep-nops keep-tmp long-jump-labels match-profile-with-function-hash
    match-with-call-graph min-branch-clusters no-lse-atomics no-scan parse-mem-profile
    preserve-blocks-alignment print-adr-ldr-relaxation print-after-branch-fixup
    print-after-jt-footprint-reduction print-after-lowering print-aliases print-all print-all-options
    print-cache-metrics print-cfg print-clusters print-debug-info print-disasm print-dyno-stats-only
    print-estimate-edge-counts print-exceptions print-finalized print-fix-relaxations
    print-fix-riscv-calls print-fop print-globals print-icf print-icp print-inline print-jump-tables
    print-large-functions print-longjmp print-loops print-mem-data print-normalized
    print-optimize-bodyless print-options print-orc print-output-address-range print-peepholes print-plt
    print-pointer-auth-cfi-analyzer print-pointer-auth-cfi-fixup print-profile print-profile-stats
    print-regreassign print-relocations print-reordered print-reordered-data print-reordered-functions
    print-retpoline-insertion print-sctc print-sdt print-sections print-simplify-rodata-loads print-split
    print-stoke print-uce print-unknown print-veneer-elimination profile-ignore-hash profile-use-dfs
    profile-write-pseudo-probes reg-reassign remove-symtab reorder-data-inplace report-stale
    retpoline-lfence sequential-disassembly shorten-instructions show-density
    simplify-conditional-tail-calls simplify-rodata-loads spe stoke strict strip-rep-ret terminal-trap
    terminal-x86-hlt time-aggr time-build time-opts time-rewrite trap-avx512 trap-old-code
    update-branch-protection use-aggr-reg-reassign use-compact-aligner use-edge-counts use-old-text
    verify-cfg x86-align-branch-boundary-hot-only x86-strip-redundant-address-size";

/// The same, with a value.
const UNUSED_SETTINGS: &str = "
    align-blocks-min-size align-blocks-threshold align-functions align-functions-max-bytes align-text
    alt-inst-feature-size block-alignment bolt-id bolt-seed break-funcs call-power call-scale
    cold-threshold comp-dir-override cu-processing-batch-size custom-allocation-vma data2
    debug-thread-count dump-cg dump-dot-func dwarf-output-path dwp dyno-stats-scale
    execution-count-threshold force-inline frame-opt hot-text-move-sections
    icp-calls-remaining-percent-threshold icp-calls-topn icp-calls-total-percent-threshold icp-funcs
    icp-jt-remaining-percent-threshold icp-jt-topn icp-jt-total-percent-threshold icp-mp-threshold
    icp-top-callsites icp-topn indirect-call-promotion-calls-topn indirect-call-promotion-jump-tables-topn
    indirect-call-promotion-mispredict-threshold indirect-call-promotion-topn inline-limit
    inline-max-iters inline-small-functions-bytes instrumentation-max-size itrace jump-power
    lite-threshold-count lite-threshold-pct log-file max-data-relocations max-samples max-samples
    memcpy1-spec name-similarity-function-matching-threshold pad-funcs pad-funcs-before peepholes
    percentile-for-profile-quality-check pid print-dyno-opcode-stats print-function-statistics print-only
    print-only-file print-pseudo-probes print-sorted-by print-sorted-by-order r11-availability
    reorder-data reorder-data-algo reorder-data-max-bytes reorder-data-max-symbols reorder-skip-symbols
    reorder-symbols report-bad-layout runtime-hugify-lib runtime-instrumentation-lib runtime-lib-init-hook
    sctc-mode shrink-wrapping-threshold skip-inline split-align-threshold split-strategy split-threshold
    stale-matching-max-func-size stale-matching-min-matched-block
    tail-duplication-cache-backward-weight tail-duplication-max-cache-distance
    tail-duplication-maximum-duplication tail-duplication-minimum-duplication
    tail-duplication-minimum-offset tasks-per-thread top-called-limit
    top-functions-for-profile-quality-check tsp-threshold v";

/// A flag that is accepted and changes nothing.
pub struct Inert {
    pub takes_value: bool,
    /// Whether the user gets what it asks for, and so need not hear of it.
    pub is_met: bool,
}

pub fn find(name: &str) -> Option<Inert> {
    let lists = [
        (MET_SWITCHES, Inert { takes_value: false, is_met: true }),
        (MET_SETTINGS, Inert { takes_value: true, is_met: true }),
        (UNUSED_SWITCHES, Inert { takes_value: false, is_met: false }),
        (UNUSED_SETTINGS, Inert { takes_value: true, is_met: false }),
    ];
    let (_, inert) = lists.into_iter().find(|(list, _)| list.split_whitespace().any(|it| it == name))?;
    Some(inert)
}

pub fn cannot_be_off(name: &str) -> bool {
    ALWAYS_ON.split_whitespace().any(|it| it == name)
}
