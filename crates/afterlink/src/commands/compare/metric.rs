//! The figure that a benchmark prints of itself, such as its transactions per second.

use std::io::{self, BufRead, BufReader, Read};

use regex_lite::Regex;

use super::Error;
use super::capture::Capture;

/// A longer line is searched in parts.
const LONGEST_LINE: u64 = 1 << 16;
const NUMBER: &str = r"[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?(?:[kKMG]\b)?";
const PREFIXES: [(char, f64); 4] = [('k', 1e3), ('K', 1e3), ('M', 1e6), ('G', 1e9)];

/// How to find a figure in the command's output.
#[derive(Clone, Debug)]
pub struct Metric {
    /// A regular expression whose first group is the figure. With no group it is the figure's label, as in `tps = 912.4`
    /// or `912.4 tps`. The last match counts, on standard output or else on standard error.
    pub pattern: String,
    /// Whether a smaller figure is the better one, as for a latency.
    pub lower_is_better: bool,
}

/// The patterns of a [`Metric`], best first. The first group of each is the figure.
pub(super) struct Finder(Vec<Regex>);

impl Finder {
    pub fn new(Metric { pattern, .. }: &Metric) -> Result<Self, Error> {
        let compile = |text: &str| Regex::new(text).map_err(|cause| Error::BadMetric(cause.to_string()));
        let given = compile(pattern)?;
        if given.captures_len() > 1 {
            return Ok(Self(vec![given]));
        }
        let after = compile(&format!(r#"(?:\b|^|\W)(?:{pattern})["\s:=]*({NUMBER})"#))?;
        Ok(Self(vec![after, compile(&format!(r"({NUMBER})\s*(?:{pattern})(?:\b|$|\W)"))?]))
    }

    /// Reads `stream` to its end. The lines that hold a figure differ by design, so the capture lacks them.
    pub fn read(&self, stream: impl Read) -> io::Result<(Capture, Option<f64>)> {
        let mut filter = Filter {
            finder: self,
            stream: BufReader::new(stream),
            line: io::Cursor::default(),
            figure: None,
        };
        Ok((Capture::read(&mut filter)?, filter.figure))
    }

    fn find(&self, line: &[u8]) -> Option<f64> {
        let line = String::from_utf8_lossy(line);
        let line = line.trim_end_matches(['\r', '\n']);
        let mut found = self.0.iter().filter_map(|pattern| pattern.captures_iter(line).last()?.get(1));
        found.find_map(|number| {
            let text = number.as_str().trim().replace(',', "");
            let scaled =
                PREFIXES.iter().find_map(|&(prefix, scale)| Some((text.strip_suffix(prefix)?, scale)));
            let (digits, scale) = scaled.unwrap_or((&text, 1.0));
            Some(digits.parse::<f64>().ok()? * scale)
        })
    }
}

/// A stream without the lines that hold a figure.
struct Filter<'a, R> {
    finder: &'a Finder,
    stream: BufReader<R>,
    /// The line that is being passed on.
    line: io::Cursor<Vec<u8>>,
    figure: Option<f64>,
}

impl<R: Read> Read for Filter<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.line.fill_buf()?.is_empty() {
            let mut line = Vec::new();
            if (&mut self.stream).take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            match self.finder.find(&line) {
                Some(figure) => self.figure = Some(figure),
                None => self.line = io::Cursor::new(line),
            }
        }
        self.line.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pattern: &str, output: &str) -> (Capture, Option<f64>) {
        let metric = Metric { pattern: pattern.into(), lower_is_better: false };
        Finder::new(&metric).unwrap().read(output.as_bytes()).unwrap()
    }

    #[test]
    fn the_figures_of_common_benchmarks_are_found() {
        for (pattern, output, figure) in [
            (
                "tps",
                "progress: 1.0 s, 80.0 tps, lat 1 ms\ntps = 912.5 (without initial connection time)\n",
                912.5,
            ),
            (
                "requests per second",
                "GET: 1.5 requests per second\rGET: 98039.25 requests per second, p50=0.263 msec",
                98039.25,
            ),
            ("Requests/sec", "Requests/sec:  74,868.5\r\n", 74868.5),
            ("tps", "tps = 912.5\nerrors: http 0, https 3\n", 912.5),
            ("Requests/sec", "Requests/sec: 1.25k\n", 1250.0),
            ("score", r#"{"score": 1.5e3}"#, 1500.0),
            (r"\((\S+) per sec.\)$", "transactions: 10000 (166.5 per sec.)\r\n", 166.5),
        ] {
            assert_eq!(read(pattern, output).1, Some(figure), "{output}");
        }
        assert_eq!(read("tps", "no tps today\n").1, None);
    }

    #[test]
    fn only_the_figures_line_is_left_out_of_the_comparison() {
        assert!(read("tps", "a\ntps 1\nb").0 == read("tps", "a\ntps 2\nb").0);
        assert!(read("tps", "a\ntps 1\nb").0 != read("tps", "a\ntps 1\nc").0);
    }
}
