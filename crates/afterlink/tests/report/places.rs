//! The page's address, its links, and what they lead to.

use serde_json::json;

use crate::page::{CHOSEN, INTERPRETER, NAMES, Reader};

const STEP: &str = "long machine::step<13>(long)";

impl Reader<'_> {
    /// The function, the side and the block that are shown.
    fn shown(&mut self) -> [String; 3] {
        ["#function h2", "#function [aria-pressed=true]", CHOSEN].map(|selector| self.browser.text(selector))
    }

    fn wait_for_title(&mut self, name: &str) {
        self.browser.wait(&format!("texts('#function h2')[0] === {}", json!(name)));
    }

    /// Opens the page afresh at the address that follows `#`.
    fn open_at(&mut self, place: &str) {
        self.browser.open(&self.sandbox.path(&format!("report.html#{place}")));
    }

    fn address_of(&self, symbol: &str) -> u64 {
        let line = self.sandbox.run(&format!("nm machine | grep ' {symbol}$'"));
        u64::from_str_radix(&line[..16], 16).unwrap()
    }

    pub fn keeps_its_place_in_the_address(&mut self) {
        self.open("machine --profile machine.profile --disable inline");
        self.activate("nav a", "Control flow");
        self.activate("#function button", "After");
        self.browser.tab_to(".graph", "");
        let has_callee = (0..40).any(|_| {
            self.browser.press("ArrowRight");
            !self.browser.texts(".inspector .listing a").is_empty()
        });
        let place = self.shown();
        assert!(has_callee && place[..2] == [INTERPRETER, "After"], "{place:?}");

        self.browser.eval("all('.inspector .listing a')[0].click()");
        self.browser.wait(&format!("texts('#function h2')[0] !== {}", json!(INTERPRETER)));
        let callee = self.shown();
        self.browser.eval("history.back()");
        self.wait_for_title(INTERPRETER);
        assert_eq!(self.shown(), place);
        self.browser.eval("history.forward()");
        self.wait_for_title(&callee[0]);

        self.activate("nav a", "Passes");
        self.browser.wait(
            "location.hash.endsWith('section=passes') && document.activeElement.textContent === 'Passes'",
        );
        let copied = self.browser.eval("location.hash.slice(1)");
        self.open_at(copied.as_str().unwrap());
        assert_eq!(self.shown(), callee);
    }

    pub fn follows_links_by_name_and_address(&mut self) {
        let symbol = "_ZN7machine4stepILi13EEEll";
        let inside = format!("{:#x}", self.address_of(symbol) + 1);
        for link in [symbol, "machine::step<13>", &inside, &format!("function={STEP}")] {
            self.open_at(link);
            assert_eq!(self.shown()[..2], [STEP, "Before"], "{link}");
        }
        self.activate("#function button", "After");
        let copy = self.shown();
        self.open_at(&copy[2]);
        assert_eq!(self.shown(), copy);
        for (link, reason) in
            [("0x1", "no function at 0x1"), ("absent", "no function named"), ("idle", "not seen to run")]
        {
            self.open_at(link);
            assert!(self.browser.text("#function .unmoved").contains(reason), "{link}");
        }

        // `mach` is a part of the names of hotter functions.
        assert_ne!(self.search("mach")[0], "mach");
        self.browser.press("Enter");
        self.wait_for_function("mach");
        assert!(self.search("idle").is_empty());
        self.browser.wait("texts('.missing')[0].includes('is not listed: it was not seen to run')");

        for (map, side) in [(0, "Before"), (1, "After")] {
            self.open_at("absent");
            self.browser.eval(&format!("all('svg.cells')[{map}].focus()"));
            (0..9).for_each(|_| self.browser.press("ArrowRight"));
            let readout = self.browser.texts("#heat .readout").swap_remove(map);
            self.browser.press("Enter");
            self.browser.wait("all('.inspector h3').length > 0");
            let [function, shown_side, block] = self.shown();
            let [cell, block] = [&readout, &block]
                .map(|it| i64::from_str_radix(&it.split(':').next().unwrap()[2..], 16).unwrap());
            assert!(readout.ends_with(&function) && shown_side == side, "{readout}: {function} {shown_side}");
            assert!((-64..64).contains(&(block - cell)), "{readout}: {block:#x}");
        }
    }

    pub fn finds_what_the_figures_promise(&mut self) {
        self.open("machine --profile machine.profile");
        let links = self.browser.texts("#passes .scroll tr:has(button) .number");
        assert!(links.len() > 4, "{links:?}");
        for (index, total) in links.iter().enumerate() {
            self.browser.eval(&format!("all('#passes .scroll button')[{index}].click()"));
            let status = self.browser.text("#functions [role=status]");
            assert_eq!(total.rsplit(" in ").next(), status.rsplit(" of ").next(), "{links:?}");
        }

        self.search("");
        for (column, label) in [("Branches", "branches"), ("Instructions", "instructions")] {
            self.activate("th button", column);
            let changes = self.browser.eval(&format!(
                "all('td[data-label={label}]').filter((it) => it.firstChild).map(({{ firstChild: {{ data }} }}) =>
                    parseFloat(data.replace('−', '-')) * ({{ K: 1e3, M: 1e6 }}[data.at(-1)] ?? 1))"
            ));
            let changes: Vec<f64> = serde_json::from_value(changes).unwrap();
            assert!(changes.is_sorted() && changes[0] < 0.0, "{column}: {changes:?}");
        }

        assert!(self.browser.texts(".card .label").iter().any(|label| label.starts_with("Instructions−")));
        let hottest = self.browser.texts("#passes .inlinings .wrap").swap_remove(0);
        assert!(hottest.ends_with(" in machine::interpret"), "{hottest}");
        self.browser.eval("all('#passes .inlinings .number a')[0].click()");
        self.browser.wait("texts('.inspector dt').includes('Inlined from')");
        assert!(self.browser.texts("#function h3").contains(&"Inlined here".into()));
    }

    pub fn sees_long_names_and_pinned_hot_code_on_small_screens(&mut self) {
        // Samples see the code that is pinned, and a profile of another build is an estimate.
        self.open("machine --profile samples.fdata --skip _ZN7machine9interpretEPKhS1_l");
        assert_eq!(self.browser.text("#function h2"), INTERPRETER);
        assert!(self.browser.text("#function .unmoved").starts_with("Pinned"));
        assert!(!self.browser.texts(".node").is_empty());
        assert_eq!(self.browser.eval("all('#function .group button')[1].disabled"), true);
        self.open("rebuilt --profile machine.profile");
        assert!(self.browser.text("#summary").contains("These counts are estimates"));

        self.open(&format!(
            "machine --profile machine.profile --skip {:#x}",
            self.address_of("_ZN4Nest.*7measure.*")
        ));
        self.browser.resize(1366, 650);
        let found = self.search("measure");
        assert!(found.len() == 1 && found[0].len() < 100, "{found:?}");
        self.browser.press("Enter");
        self.browser.wait("texts('#function h2:focus')[0]?.length > 250");
        let graph = self.browser.eval("all('.graph')[0].getBoundingClientRect().toJSON()");
        assert!(graph["top"].as_f64() < Some(300.0) && graph["bottom"].as_f64() < Some(680.0), "{graph}");

        self.browser.resize(400, 700);
        let fits = format!(
            "all('{NAMES}, td.unmoved').map((it) => it.getBoundingClientRect().right <= 400 && it.scrollWidth <= it.clientWidth)"
        );
        assert_eq!(self.browser.eval(&fits), json!([true, true]));
        assert_eq!(self.browser.eval("document.documentElement.scrollWidth <= 400"), true);
        self.browser.resize(1280, 900);
    }
}
