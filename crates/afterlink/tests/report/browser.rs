//! Headless Chromium, driven through the DevTools protocol over a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::Sandbox;

/// Defines `all(selector)`, `texts(selector)` and `until(condition)` for the scripts that tests run.
const HELPERS: &str = "
    const all = (selector) => [...document.querySelectorAll(selector)];
    const texts = (selector) => all(selector).map((element) => element.textContent);
    const until = async (condition) => {
        for (const start = Date.now(); !condition(); await new Promise((wake) => setTimeout(wake, 10))) {
            if (Date.now() - start > 60000) throw new Error(`timed out: ${condition}`);
        }
    };";

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// The events that are no reply to a call.
    events: Vec<Value>,
}

impl Browser {
    pub fn start(sandbox: &Sandbox) -> Self {
        let as_root = if sandbox.is_root() { "--no-sandbox" } else { "" };
        let script = format!(
            "exec chromium --headless --remote-debugging-pipe --user-data-dir=browser --no-first-run {as_root} \
             --disable-gpu --disable-quic --disable-background-networking --disable-component-update \
             --disable-sync --host-resolver-rules='MAP * ~NOTFOUND' 3<&0 4>&1 </dev/null &>browser.log"
        );
        let mut process =
            sandbox.shell(&script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: None, calls: 0, events: Vec::new() };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let mut attached =
            browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        browser.resize(1280, 900);
        browser
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": params });
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "the browser has ended");
        serde_json::from_slice(&message).unwrap()
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Opens a report, and waits until it is drawn.
    pub fn open(&mut self, path: &Path) {
        // Between two addresses in one file nothing would be loaded, but for a new query.
        let address = path.to_str().unwrap();
        let (file, place) = address.split_at(address.find('#').unwrap_or(address.len()));
        let url = format!("file://{file}?{}{place}", self.calls);
        self.events.retain(|event| event["method"] != "Page.loadEventFired");
        self.call("Page.navigate", json!({ "url": url }));
        while !self.events.iter().any(|event| event["method"] == "Page.loadEventFired") {
            let event = self.receive();
            self.events.push(event);
        }
        self.wait("document.body?.ariaBusy === null && all('main').length > 0");
    }

    /// The value of a JavaScript expression, or of its promise.
    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let expression = format!("{{ {HELPERS}; {expression} }}");
        let request = json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        let mut reply = self.call("Runtime.evaluate", request);
        assert!(reply["exceptionDetails"].is_null(), "{reply}\n{:?}", self.complaints());
        reply["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait(&mut self, condition: &str) {
        self.eval(&format!("until(() => {condition})"));
    }

    /// The text of each element that `selector` matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.eval(&format!("texts({})", json!(selector)))).unwrap()
    }

    /// The text of all of them.
    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).concat()
    }

    /// Presses a key that has a name, or one that types a character.
    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "ArrowDown" => (40, ""),
            _ if key.len() == 1 => (0, key),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({ "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Presses Tab until the focus is on an element that `selector` matches, and whose text starts with `text`.
    #[track_caller]
    pub fn tab_to(&mut self, selector: &str, text: &str) {
        let has_arrived =
            format!("texts({})[0]?.startsWith({})", json!(format!("{selector}:focus")), json!(text));
        let arrives = (0..500).any(|_| {
            self.press("Tab");
            self.eval(&has_arrived) == true
        });
        assert!(arrives, "the keyboard does not reach {selector} {text}");
    }

    /// Script errors, refusals by the page's policy, dialogs, and requests for anything but the page itself.
    pub fn complaints(&self) -> Vec<&Value> {
        let is_complaint = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Runtime.exceptionThrown" | "Log.entryAdded" | "Page.javascriptDialogOpening" => true,
            "Network.requestWillBeSent" => event["params"]["type"] != "Document",
            _ => false,
        };
        self.events.iter().filter(is_complaint).collect()
    }
}

impl Drop for Browser {
    /// Chromium ends, with all its processes, when its pipe closes.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = std::io::copy(&mut self.replies, &mut std::io::sink());
        let _ = self.process.wait();
    }
}
