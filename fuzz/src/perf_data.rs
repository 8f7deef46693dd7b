//! Writes perf.data for the subject, since perf itself may not be allowed to run.

use super::subject::PROGRAM;

/// The name under which the subject is mapped.
pub const PATH: &str = "/subject";
const BASE: u64 = 0x5555_0000_0000;
const IP_TID_TIME_AND_BRANCHES: u64 = 0x807;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const ANY_BRANCH: u64 = 8;
/// Process and thread 7, in one word.
const TASK: u64 = 7 << 32 | 7;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, words: &[u64]) -> Vec<u8> {
    const IN_USER_SPACE: u64 = 2;
    bytes(&[&[kind | IN_USER_SPACE << 32 | (8 + 8 * words.len() as u64) << 48], words].concat())
}

/// The same recording as a file and as the contents of a pipe.
pub fn seeds() -> Vec<Vec<u8>> {
    let attributes = [80 << 32, 0, 1000, IP_TID_TIME_AND_BRANCHES, 0, SAMPLE_ID_ALL, 0, 0, 0, ANY_BRANCH];
    let name = u64::from_le_bytes(PATH.as_bytes().try_into().unwrap());
    let (command, mapping, fork, sample, attribute) = (3, 10, 7, 9, 64);
    let mut stream = record(command, &[TASK, name, 0, TASK, 1]);
    stream.extend(record(mapping, &[TASK, BASE, 1 << 16, 0, 0, 0, 0, 5, name, 0, TASK, 2]));
    stream.extend(record(fork, &[7 << 32 | 8, 7 << 32 | 8, 3, TASK, 3]));
    for branch in PROGRAM.branches.iter().take(20) {
        let (from, to) = (BASE + branch.site, BASE + branch.target);
        stream.extend(record(sample, &[to, TASK, 4, 2, from, to, 0, from, to, 0]));
    }
    let header = [104, 96, 104, 96, 200, stream.len() as u64, 0, 0, 0, 0, 0, 0];
    vec![
        [&b"PERFILE2"[..], &bytes(&header), &bytes(&attributes), &[0; 16], &stream].concat(),
        [&b"PERFILE2"[..], &bytes(&[16]), &record(attribute, &attributes), &stream].concat(),
    ]
}
