//! As much of WebDriver as these tests need. They share one Chromium, and take turns.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::support::{eventually, is_root, on_path, skip};

pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const ESCAPE: &str = "\u{e00c}";

/// Runs ChromeDriver until this process ends, however it ends, and then ends the group that it leads.
/// Chromium writes to its home once more as it ends, so that is removed a little later.
const SUPERVISOR: &str = r#"chromedriver --port=0 & read -r _; trap '' TERM; kill 0; wait; sleep 2; rm -rf "$0""#;
const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];
/// The first element that matches and is rendered.
const FIND: &str = "const find = (css) => [...document.querySelectorAll(css)].find((it) => it.checkVisibility());";

pub(crate) struct Browser {
    http: ureq::Agent,
    /// The address of its session.
    session: String,
    /// Its scratch home, where downloads go.
    pub(crate) home: PathBuf,
    _supervisor: Child,
}

impl Browser {
    /// The browser on an empty page, with a desktop's window. `None`, and the test is skipped, if it is not installed.
    pub(crate) fn take() -> Option<MutexGuard<'static, Self>> {
        static SHARED: LazyLock<Option<Mutex<Browser>>> = LazyLock::new(|| Browser::start().map(Mutex::new));
        let Some(shared) = &*SHARED else {
            skip("it needs `chromium` and `chromedriver`");
            return None;
        };
        let browser = shared.lock().unwrap_or_else(PoisonError::into_inner);
        browser.go("about:blank");
        browser.resize(1280, 800);
        Some(browser)
    }

    fn start() -> Option<Self> {
        let (chromium, _) = on_path("chromium").zip(on_path("chromedriver"))?;
        let home = tempfile::Builder::new().prefix("retain-browser-").tempdir_in("/tmp").unwrap().keep();
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISOR]).arg(&home).process_group(0);
        command.env_clear().env("HOME", &home).env("TMPDIR", &home).env("PATH", std::env::var_os("PATH")?);
        let mut supervisor =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut said = BufReader::new(supervisor.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = said.find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', ""))).unwrap();

        let http = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { http, session, home, _supervisor: supervisor };
        // Chromium refuses to run as root with its sandbox.
        let flags: Vec<_> = FLAGS.into_iter().chain(is_root().then_some("--no-sandbox")).collect();
        let options = json!({"binary": chromium, "args": flags});
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}));
        browser.session += &format!("/{}", started.unwrap()["sessionId"].as_str().unwrap());
        browser.devtools("Browser.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": browser.home}));
        Some(browser)
    }

    fn devtools(&self, command: &str, parameters: Value) {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).unwrap();
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let mut response = self.http.post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let value = serde_json::from_reader::<_, Value>(response.body_mut().as_reader()).unwrap()["value"].take();
        if response.status().is_success() { Ok(value) } else { Err(value["message"].to_string()) }
    }

    pub(crate) fn go(&self, url: &str) {
        self.post("/url", json!({ "url": url })).unwrap();
    }

    pub(crate) fn reload(&self) {
        self.post("/refresh", json!({})).unwrap();
    }

    pub(crate) fn resize(&self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    fn try_eval(&self, expression: &str) -> Result<Value, String> {
        self.post("/execute/sync", json!({"script": format!("{FIND} return {expression};"), "args": []}))
    }

    /// The value of a JavaScript expression, which may call `find(css)`.
    #[track_caller]
    pub(crate) fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression).unwrap()
    }

    /// Waits until a JavaScript expression is true.
    #[track_caller]
    pub(crate) fn until(&self, expression: &str) {
        eventually(|| match self.try_eval(&format!("Boolean({expression})"))? {
            Value::Bool(true) => Ok(()),
            _ => Err(format!("not `{expression}` in:\n{}", self.try_eval("document.body?.innerText")?)),
        });
    }

    /// Waits until what `css` finds shows `text`.
    #[track_caller]
    pub(crate) fn shows(&self, css: &str, text: &str) {
        self.until(&format!("find({}).innerText.replace(/\\s+/g, ' ').includes({})", json!(css), json!(text)));
    }

    /// All the text that `css` shows, with single spaces.
    #[track_caller]
    pub(crate) fn text(&self, css: &str) -> String {
        self.until(&format!("find({})", json!(css)));
        self.eval(&format!("find({}).innerText.replace(/\\s+/g, ' ')", json!(css))).as_str().unwrap().to_owned()
    }

    /// Clicks what `css` finds, as a mouse would, once the page has loaded and nothing covers it.
    #[track_caller]
    pub(crate) fn click(&self, css: &str) {
        eventually(|| {
            let found = self.try_eval(&format!("document.readyState == 'complete' && find({})", json!(css)))?;
            let id = found.as_object().and_then(|it| it.values().next()?.as_str()).ok_or(format!("no `{css}`"))?;
            self.post(&format!("/element/{id}/click"), json!({})).map(drop)
        });
    }

    /// Presses keys, wherever the focus is.
    pub(crate) fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", json!({ "actions": [keyboard] })).unwrap();
    }

    /// Presses Tab until the focus is on what `css` matches.
    #[track_caller]
    pub(crate) fn tab_to(&self, css: &str) {
        self.until(&format!("document.readyState == 'complete' && find({})", json!(css)));
        let is_reached = (0..100).any(|_| {
            let is_there = self.eval(&format!("document.activeElement.matches({})", json!(css))) == true;
            if !is_there {
                self.press(TAB);
            }
            is_there
        });
        assert!(is_reached, "Tab does not reach `{css}`");
    }

    /// Asserts that all that `css` matches is within the window's width, and that something does.
    #[track_caller]
    pub(crate) fn fits(&self, css: &str) {
        let boxes = format!("[...document.querySelectorAll({})].map((it) => it.getBoundingClientRect())", json!(css));
        self.until(&format!(
            "{boxes}.length && {boxes}.every((it) => it.width && it.left >= 0 && it.right <= innerWidth)"
        ));
        assert_eq!(self.eval("document.documentElement.scrollWidth <= innerWidth"), true, "the page scrolls sideways");
    }
}
