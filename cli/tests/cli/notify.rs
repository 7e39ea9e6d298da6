use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use retain_synth::Spec;
use serde_json::Value;

use crate::world::{World, chosen};

fn notifying(lines: &str) -> World {
    let world = World::new();
    world.zuno([Spec::new("old").days(100).title("Private title"), Spec::new("young")]);
    world.write("etc/p.kdl", format!("store \"zuno\"\nrule \"r\" {{ delete after=\"90d\" }}\n{lines}\n"));
    world
}

/// A server for one request, and the body that it got.
fn webhook(status: &'static str) -> (String, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("notify webhook=\"http://{}/secret\"", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let body = BufReader::new(&stream).lines().map(Result::unwrap).find(|line| line.starts_with('{')).unwrap();
        write!(stream, "HTTP/1.1 {status}\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n").unwrap();
        body
    });
    (line, server)
}

#[test]
fn only_an_apply_sends_its_receipt() {
    let world = notifying(r#"notify "tee" "$HOME; sent.json""#);
    for line in ["plan etc/p.kdl", "status --policy etc/p.kdl", "optimize --yes --policy etc/p.kdl"] {
        world.run(line).exits(0);
    }
    world.run("apply etc/p.kdl").exits(3);
    assert!(!world.root.join("etc/$HOME; sent.json").exists());

    let report = world.json("apply etc/p.kdl --yes");
    let sent = world.read("etc/$HOME; sent.json");
    let receipt: Value = serde_json::from_str(&sent).unwrap();
    assert_eq!((chosen(&receipt, "delete"), &receipt["run"]), (vec!["ses_old"], &report["run"]));
    assert_eq!((&receipt["event"], receipt["policy_hash"].as_str().unwrap().len()), (&"receipt".into(), 64));
    assert!(receipt["text"].as_str().unwrap().ends_with("0 trashed, 1 deleted, 0 overdue"));
    assert!(!sent.contains("Private title"));
}

#[test]
fn an_unattended_run_that_is_refused_says_so() {
    let world = notifying("limit percent=1\nnotify \"tee\" \"sent.json\"");
    world.run("apply etc/p.kdl --yes").exits(3);
    let sent: Value = serde_json::from_str(&world.read("etc/sent.json")).unwrap();
    assert_eq!(sent["event"], "refused");
    assert!(sent["text"].as_str().unwrap().contains("--over-limit"));
}

#[test]
fn a_failure_is_a_warning_and_the_others_are_still_told() {
    let [(broken, _), (moved, _), (working, server)] = ["500 Oops", "302 Found", "204 No Content"].map(webhook);
    let world = notifying(&format!("notify \"./absent\"\nnotify \"false\"\n{broken}\n{moved}\n{working}"));
    let done = world.run("apply etc/p.kdl --yes").exits(0);
    let done = done.complains("`./absent` was not notified").complains("`false` was not notified");
    let done = done.complains("status: 500").complains("it answered 302");
    assert!(!done.stderr.contains("secret"));
    assert_eq!(chosen(&serde_json::from_str(&server.join().unwrap()).unwrap(), "delete"), ["ses_old"]);
}

#[test]
fn a_webhook_goes_through_the_proxy_unless_it_is_on_loopback() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", proxy.local_addr().unwrap());
    let tunnel = thread::spawn(move || BufReader::new(proxy.accept().unwrap().0).lines().next().unwrap().unwrap());
    let (local, server) = webhook("200 OK");
    let world = notifying(&format!("{local}\nnotify webhook=\"https://hooks.invalid/\""));
    world.finish(world.command(&["apply", "etc/p.kdl", "--yes"]).env("ALL_PROXY", address)).exits(0);
    assert_eq!(tunnel.join().unwrap(), "CONNECT hooks.invalid:443 HTTP/1.1");
    assert!(server.join().unwrap().contains("receipt"));
}
