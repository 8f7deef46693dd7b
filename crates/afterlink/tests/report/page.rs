//! The page, as a reader uses it.

use std::collections::BTreeMap;

use afterlink_needs::needs;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::support::Sandbox;
use crate::{MARKUP, machine, run_json};

pub const INTERPRETER: &str = "machine::interpret(unsigned char const*, unsigned char const*, long)";
pub const NAMES: &str = "#functions td.name";
pub const CHOSEN: &str = ".inspector h3";

/// One test, since starting a browser and building the subject take most of the time.
#[test]
#[needs("chromium")]
fn the_page_works_in_a_browser() {
    let sandbox = machine();
    let mut browser = Browser::start(&sandbox);
    let mut reader = Reader { sandbox: &sandbox, browser: &mut browser };
    reader.sorts_and_searches_by_keyboard();
    reader.sees_markup_as_text();
    reader.walks_a_large_graph();
    reader.sees_what_optimize_writes();
    reader.reads_in_the_dark_and_on_a_phone();
    reader.learns_the_quality_of_any_profile();
    reader.keeps_its_place_in_the_address();
    reader.follows_links_by_name_and_address();
    reader.finds_what_the_figures_promise();
    reader.sees_long_names_and_pinned_hot_code_on_small_screens();
    assert_eq!(browser.complaints(), [] as [&Value; 0]);

    let parsed = browser.eval("try { document.body.innerHTML = '<b>'; true } catch { false }");
    assert_eq!(parsed, false, "the page's policy lets strings become markup");
    let fetched = browser.eval("fetch('data:,').then(() => true, () => false)");
    assert_eq!(fetched, false, "the page's policy lets it make requests");
}

pub struct Reader<'a> {
    pub sandbox: &'a Sandbox,
    pub browser: &'a mut Browser,
}

impl Reader<'_> {
    pub fn open(&mut self, arguments: &str) {
        self.sandbox.run(&format!("afterlink report {arguments} -o report.html"));
        self.browser.open(&self.sandbox.path("report.html"));
    }

    pub fn search(&mut self, text: &str) -> Vec<String> {
        self.browser.eval("document.activeElement.blur()");
        self.browser.press("/");
        self.browser.call("Input.insertText", json!({ "text": text }));
        self.browser.texts(NAMES)
    }

    pub fn activate(&mut self, selector: &str, text: &str) {
        self.browser.tab_to(selector, text);
        self.browser.press("Enter");
    }

    pub fn wait_for_function(&mut self, name: &str) {
        self.browser.wait(&format!("texts('#function h2:focus')[0] === {}", json!(name)));
    }

    fn sorts_and_searches_by_keyboard(&mut self) {
        // Only functions without names share a copy.
        self.open("stripped --profile machine.profile");
        assert_eq!(self.search("fold").len(), 1);

        self.open("machine --profile machine.profile --skip main");
        assert_eq!(self.browser.texts(NAMES)[0], INTERPRETER);
        assert!(self.browser.text("#summary").contains("--skip main"));

        self.activate("th button", "Function");
        let ascending = self.browser.texts(NAMES);
        assert!(ascending.len() == 15 && ascending.is_sorted(), "{ascending:?}");
        self.browser.press("Enter");
        assert!(self.browser.texts(NAMES).iter().rev().is_sorted());
        assert_eq!(self.browser.text("th[aria-sort=descending]"), "Function");
        self.activate("th button", "inline");
        assert_eq!(self.browser.texts(NAMES)[0], INTERPRETER);

        assert_eq!(self.search("STEP<13"), ["long machine::step<13>(long)"]);
        assert_eq!(self.search("pinned excluded"), ["main"]);
        assert_eq!(self.browser.text("td.unmoved"), "Pinned (excluded): left out by an option");
        assert!(self.search("no such thing").is_empty());

        // The sixteenth row is on the next page.
        let first_page = self.search("step");
        (0..16).for_each(|_| self.browser.press("ArrowDown"));
        assert_eq!(self.browser.text("#functions [role=status]"), "16–21 of 21 functions");
        let focused = self.browser.text("td a:focus");
        assert!(focused.contains("step") && !first_page.contains(&focused), "{focused}");
        self.browser.press("Enter");
        self.wait_for_function(&focused);
        assert_eq!(self.browser.text(".node .listing div:last-child"), "ret");

        self.activate("svg.cells", "");
        self.browser.wait(&format!("texts('#function h2:focus').some((it) => it !== {})", json!(focused)));
    }

    fn sees_markup_as_text(&mut self) {
        assert_eq!(self.search("</script>"), [MARKUP]);
        self.browser.press("Enter");
        self.wait_for_function(MARKUP);
        self.sandbox.run("cp machine '<!--<script><img src=x>'");
        self.open("'<!--<script><img src=x>' --profile machine.profile");
        assert_eq!(self.browser.text("h1"), "<!--<script><img src=x>");
        assert_eq!(self.browser.eval("all('img').length"), 0);
    }

    fn walks_a_large_graph(&mut self) {
        self.open("machine --profile machine.profile");
        assert_eq!(self.browser.text("#function h2"), INTERPRETER);
        assert_eq!(self.browser.texts(".node").len(), 30);
        assert!(self.browser.text(".inspector dl").starts_with("Measured300,000Inferred300,000"));
        assert!(self.browser.text("#function select + select").contains("300K runs, 1K trips"));

        self.browser.tab_to(".graph", "");
        self.browser.press("Home");
        assert!(self.browser.text(".inspector dl").starts_with("Measured300Inferred300"));
        let reaches_the_table = (0..6).any(|_| {
            self.browser.press("ArrowDown");
            self.browser.text(CHOSEN) == "jump table"
        });
        assert!(reaches_the_table);
        assert!(self.browser.texts(".inspector tr").len() > 256);
        // A block that never ran is not drawn until it is chosen.
        let cold = self.browser.eval(
            "const link = all('.inspector table:first-of-type button').at(-1); link.click(); link.textContent",
        );
        assert!(self.browser.text(".node.chosen.heat-0").starts_with(cold.as_str().unwrap()));

        self.activate("#function button", "After");
        self.browser.tab_to("select", "Hottest");
        (0..2).for_each(|_| self.browser.press("ArrowDown"));
        self.browser.wait("all('.node').length >= 300");
        for drawn in [".node .inlined", ".node .loop", ".edge.loop", ".order .ribbons path"] {
            assert!(!self.browser.texts(drawn).is_empty(), "nothing is {drawn}");
        }
        let overlaps = "const boxes = all('.node').map((node) => node.getBoundingClientRect());
            boxes.some((a) => boxes.some((b) =>
                a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom))";
        assert_eq!(self.browser.eval(overlaps), false);
    }

    /// Holds the page's data for every copy against `objdump`'s reading of the real output.
    fn sees_what_optimize_writes(&mut self) {
        let arguments = "stripped --profile machine.profile --disable align --tail-duplication cache";
        self.open(arguments);
        assert!(self.browser.texts(NAMES).iter().all(|name| name.starts_with("0x")));
        let summary = run_json(self.sandbox, &format!("optimize {arguments} -o fast"));
        for line in self.browser.eval("all('#passes table')[0].innerText").as_str().unwrap().lines() {
            let cells: Vec<&str> = line.split('\t').collect();
            assert!(
                cells[2].replace(',', "").starts_with(&format!("{} ", summary["passes"][cells[0]])),
                "{line}"
            );
        }

        let dump = self.sandbox.run("objdump -d -j .afterlink.text --no-show-raw-insn fast");
        let instructions = dump.lines().filter_map(|line| line.trim().split_once(":\t"));
        let code: BTreeMap<u64, &str> = instructions.map(|(address, text)| (hex(address), text)).collect();
        let copies = self.browser.eval(
            "Promise.all(texts('#packed-graphs')[0].split('\\n').map(async (line) => {
                const deflated = new Response(Uint8Array.from(atob(line), (it) => it.charCodeAt())).body;
                const graphs = new Response(deflated.pipeThrough(new DecompressionStream('deflate-raw')));
                return (await graphs.json()).after?.nodes ?? [];
            }))",
        );
        let (mut unseen, mut tails) = (code.clone(), 0);
        for nodes in copies.as_array().unwrap().iter().map(|nodes| nodes.as_array().unwrap()) {
            for node in nodes.iter().filter(|node| node["size"].is_u64()) {
                let [start, size] = ["address", "size"].map(|key| node[key].as_u64().unwrap());
                let real: Vec<_> = code.range(start..start + size).collect();
                assert_eq!(
                    (*real[0].0, real.len()),
                    (start, node["code"].as_array().unwrap().len()),
                    "{node}"
                );
                let edges = node["out"].as_array().unwrap().iter();
                let successors: Vec<_> =
                    edges.map(|edge| &nodes[edge[0].as_u64().unwrap() as usize]["address"]).collect();
                for (address, text) in real {
                    unseen.remove(address);
                    let target = Some(text).filter(|it| it.starts_with('j') && !it.contains('*'));
                    let target = target.map(|it| json!(hex(it.split_whitespace().nth(1).unwrap())));
                    let is_own = |target: &Value| {
                        nodes.iter().any(|it| it["size"].is_u64() && it["address"] == *target)
                    };
                    assert!(
                        target.filter(is_own).is_none_or(|it| successors.contains(&&it)),
                        "{text} in {node}"
                    );
                }
                tails += u64::from(node["tails"].is_array());
            }
        }
        assert!(unseen.values().all(|text| text.starts_with("int3")), "{unseen:?}");
        assert!(tails > 0 && summary["passes"]["duplicate-tails"] == tails, "{tails} in {summary}");
    }

    fn reads_in_the_dark_and_on_a_phone(&mut self) {
        let is_dark = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128";
        for scheme in ["light", "dark"] {
            let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
            self.browser.call("Emulation.setEmulatedMedia", features);
            assert_eq!(self.browser.eval(is_dark), scheme == "dark");
        }
        self.activate("#theme", "");
        assert_eq!(self.browser.eval(is_dark), false);
        self.browser.resize(360, 900);
        self.browser.wait("innerWidth === 360");
        assert_eq!(self.browser.eval("document.documentElement.scrollWidth <= 360"), true);
        self.browser.resize(1280, 900);
    }

    fn learns_the_quality_of_any_profile(&mut self) {
        self.sandbox.run(
            "afterlink profile convert machine.profile --binary machine -o exact.fdata
             afterlink profile convert machine.profile --binary machine -o samples.fdata --format fdata-samples
             awk 'NR % 2 { $NF *= 3 } 1' exact.fdata > skewed.fdata
             c++ -Os machine.cpp -o rebuilt
             c++ -O2 -falign-functions=256 machine.cpp -o moved
             afterlink profile convert machine.profile --binary rebuilt -o carried.profile",
        );
        let mut quality = |arguments| {
            self.open(arguments);
            let figures = self.browser.texts("#profile dd b");
            (figures[0].clone(), figures[3].trim_matches(['<', '%']).parse::<f64>().ok())
        };
        assert_eq!(quality("machine --profile machine.profile"), ("Counters".into(), Some(0.0)));
        let (kind, moved) = quality("moved --profile machine.profile");
        let (_, rebuilt) = quality("rebuilt --profile machine.profile");
        assert!(
            kind == "Counters of another build" && moved == Some(0.0) && rebuilt > moved,
            "{kind} {moved:?} {rebuilt:?}"
        );
        assert_eq!(quality("rebuilt --profile carried.profile"), ("Estimates".into(), None));
        let (kind, exact) = quality("stripped --profile exact.fdata --recorded-on machine");
        let (_, skewed) = quality("machine --profile skewed.fdata");
        assert!(
            kind.starts_with("Branch") && exact == Some(0.0) && skewed > Some(1.0),
            "{kind} {exact:?} {skewed:?}"
        );
        let (kind, sampled) = quality("machine --profile samples.fdata");
        assert!(kind == "Plain samples" && sampled > Some(0.0), "{kind} {sampled:?}");
    }
}

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits.trim_start_matches("0x"), 16).unwrap()
}
