//! BOLT's text formats, without a binary: reading, refusing, merging and comparing.

use std::path::PathBuf;

use afterlink_profile::{Error, Recording};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const BRANCHES: &str = "\
0 [unknown] 0 1 run 0 0 2
1 a\\ b\\\\ 4 1 run 0 0 1
1 run 2c 1 run 30 0 7
1 run 2c 1 step/vm.c/1 0 3 900
4 run 18 4 table 40 12
";
const SAMPLES: &str = "boltedcollection\nno_lbr cycles:u\n1 run 31 57\n";
const AGGREGATED: &str = "B 10 X:0 9 1\nF 20 28 4\nr ab12:20 ab12:28 4\nS 24 5\n";

fn sum(texts: &[(&[u8], u64)]) -> Result<Recording, Error> {
    let directory = tempfile::tempdir().unwrap();
    let files = texts.iter().enumerate().map(|(index, &(text, weight))| {
        let path = directory.path().join(index.to_string());
        std::fs::write(&path, text).unwrap();
        (path, weight)
    });
    Ok(Recording::sum(&files.collect::<Vec<(PathBuf, u64)>>())?.unwrap())
}

fn read(text: &str) -> Recording {
    sum(&[(text.as_bytes(), 1)]).unwrap()
}

fn written(recording: &Recording) -> String {
    let mut bytes = Vec::new();
    recording.write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// As BOLT lays it out, with keys that are passed over, a name with aliases, and a callee that is not listed.
const YAML: &str = "\
---
header:
  profile-version: 1
  binary-name:     'it''s'
  profile-flags:   [ lbr ]
  dfs-order:       false
functions:
  - name:            'step/1(*2)'
    fid:             7
    hash:            0xFA1C03E9B2D4F687
    exec:            900
    nblocks:         3
    blocks:
      - bid:             0
        insns:           5
        hash:            0x91C47E2B33D00000
        calls:           [ { off: 0x8, fid: 7, cnt: 900 }, { off: 0xD, fid: 99, 
                           cnt: 900 } ]
        succ:            [ { bid: 2, cnt: 860, mis: 4 }, { bid: 1, cnt: 40 } ]
        probes:          [ { blx: 9, call: [ 2, 3 ] } ]
    inline_tree:     [ { g: 1 } ]
pseudo_probe_desc:
  gs:              [ 0x1 ]
...
";

#[test]
fn yaml_is_read_summed_and_written_again() {
    let clean = written(&read(YAML));
    for variant in
        [clean.clone(), YAML.replace('\n', "\r\n"), format!("\u{feff}\n{}", YAML.replace('\n', "\n\n"))]
    {
        assert_eq!(written(&read(&variant)), clean);
    }
    let thrice = written(&sum(&[(YAML.as_bytes(), 2), (clean.as_bytes(), 1)]).unwrap());
    assert!(thrice.contains("[ { bid: 2, cnt: 2580, mis: 12 }, { bid: 1, cnt: 120 } ]"), "{thrice}");
    assert!(
        thrice.contains("[ { off: 0x8, fid: 1, cnt: 2700 }, { off: 0xD, fid: 0, cnt: 2700 } ]"),
        "{thrice}"
    );
    assert_eq!(read(YAML).overview().functions[0].0.name.as_deref(), Some("step/1"));

    let refusal =
        |other: String| sum(&[(YAML.as_bytes(), 1), (other.as_bytes(), 1)]).unwrap_err().to_string();
    assert!(refusal(YAML.replace("0xFA1C", "0x1")).contains("different builds of step/1"));
    assert!(
        refusal(YAML.replace("[ 0x1 ]", &format!("{}{}", "[".repeat(99), "]".repeat(99)))).contains("limit")
    );
}

#[test]
fn a_trace_may_count_its_mispredictions() {
    assert_eq!(written(&read("T 10 20 28 9 3\nT 10 20 28 1\n")), "B 10 20 10 3\nF 20 28 10\n");
}

#[test]
fn text_survives_however_it_was_saved() {
    for clean in [BRANCHES, SAMPLES, AGGREGATED] {
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants = [
            clean.into(),
            clean.trim_end().into(),
            clean.replace('\n', "\r\n"),
            format!("\u{feff}{clean}"),
            format!("\n \n{}", clean.replace('\n', " \n\n")),
            clean.replace(" 1", "  \t1"),
        ];
        for variant in variants.iter().map(String::as_bytes).chain([utf16.as_slice()]) {
            assert_eq!(written(&sum(&[(variant, 1)]).unwrap()), clean, "{}", variant.escape_ascii());
        }
    }
}

#[test]
fn other_spellings_read_the_same() {
    assert_eq!(written(&read("no_lbr cycles:u\nboltedcollection\n2 run 31 50\n1 run 031 7\n")), SAMPLES);
    let traces =
        "E cycles\nT 10 20 28 3\nR 30 20 ffffffffffffffff 2\nT -1 20 28 1\nT -2 40 48 1\nT -3 40 48 1\n";
    assert_eq!(written(&read(traces)), "B 10 20 3 0\nB 30 20 2 0\nF 20 28 4\nf 40 48 1\nr 40 48 1\n");
}

#[test]
fn lines_longer_than_the_buffer_are_read() {
    let text = format!("1 a 0 1 b 0 0 1\n1 {} 0 1 b 0 0 1\n", "n".repeat(300_000));
    assert_eq!(written(&read(&text)), text);
}

#[test]
fn a_malformed_line_is_named() {
    for (text, expected) in [
        ("1 a 0 1 b 0 0 1\n\n1 a 0 1 b 0 0\n", "line 3: expected a count below 2^63, but the line ends"),
        ("1 a zz 1 b 0 0 1", "line 1: expected a hexadecimal offset, but found `zz`"),
        ("1 a 0 1 b 0 0 -1", "found `-1`"),
        ("1 a 0 1 b 0 0 9223372036854775808", "a count below 2^63"),
        ("1 a 0 4 b 0 0 1", "a kind of location from 0 to 2"),
        ("1 a 0 1 b 0 0 1 2", "expected the end of the line"),
        ("1 a\\", "line 1"),
        ("1 a 0 1 b 0 0 1\n# note", "line 2: expected a record"),
        ("1 a 0 1 b 0 0 1\nno_lbr", "line 2: the header `no_lbr` follows branch records"),
        ("no_lbr\n1 a 0 1 b 0 0 1", "line 2: expected the end of the line"),
        ("S 10 1\nQ 1 2", "line 2: expected one of the records"),
        ("B 10 id: 1 0", "line 1: expected a hexadecimal address"),
        ("---\nheader:", "line 2: expected keys and values"),
        ("---\nname: no profile", "not an afterlink profile"),
        ("---\nheader: { profile-version: 2 }", "version 2"),
        ("---\nheader: {}\nfunctions: [ { name: f, exec: many } ]", "line 3: expected a number"),
        ("---\nheader: {}\nfunctions: [ { name: f, blocks: [ { bid: 0 } ] } ]", "has no `insns`"),
        ("---\nheader: {}\nfunctions: [ { name: f", "line "),
        ("---\nheader: {}\n...\n---\nheader: {}", "a second profile"),
        ("int main;", "not an afterlink profile"),
        ("\n", "empty"),
    ] {
        let message = sum(&[(text.as_bytes(), 1)]).unwrap_err().to_string();
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

#[test]
fn weights_multiply_and_sums_stop_where_bolt_does() {
    let line = b"1 a 0 1 b 0 1 10\n";
    assert_eq!(written(&sum(&[(line, 3), (line, 1)]).unwrap()), "1 a 0 1 b 0 4 40\n");
    assert_eq!(written(&sum(&[(line, u64::MAX)]).unwrap()), format!("1 a 0 1 b 0 {0} {0}\n", i64::MAX));
}

#[test]
fn unlike_profiles_do_not_merge() {
    for other in [SAMPLES, AGGREGATED] {
        for copies in [1, 8] {
            let mut texts = vec![(BRANCHES.as_bytes(), 1); copies];
            texts.push((other.as_bytes(), 1));
            assert!(sum(&texts).unwrap_err().to_string().contains("do not go together"));
        }
    }
}

#[test]
fn overlap_is_the_common_share() {
    let overlap = |first, second| read(first).difference(&read(second)).unwrap().overlap;
    assert_eq!(overlap("S 1 1\nS 2 2", "S 1 10\nS 2 20"), 1.0);
    assert_eq!(overlap("S 1 3\nS 2 1", "S 1 1\nS 2 3"), 0.5);
    assert_eq!(overlap("1 a 0 1 b 0 0 5", "1 a 0 1 c 0 0 5"), 0.0);
}

fn any_fdata() -> impl Strategy<Value = (String, u64)> {
    let line =
        ("[01] (a|ab|b) [01]", "[01] (a|ab|b) [01]", prop_oneof![9 => 0..9i64, 1 => Just(i64::MAX / 2)]);
    (vec(line.prop_map(|(from, to, count)| format!("{from} {to} 1 {count}\n")), 1..8), 1..4u64)
        .prop_map(|(lines, weight)| (lines.concat(), weight))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn order_and_grouping_do_not_matter(files in vec(any_fdata(), 4)) {
        let merge = |files: &[&(String, u64)]| {
            let texts: Vec<_> = files.iter().map(|(text, weight)| (text.as_bytes(), *weight)).collect();
            (written(&sum(&texts).unwrap()), 1)
        };
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| &files[index]);
        prop_assert_eq!(merge(&[a, b, c, d]), merge(&[&merge(&[d, b]), &merge(&[c]), a]));
    }
}
