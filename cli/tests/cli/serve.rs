use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use retain_synth::{Spec, Store, Zuno};
use serde_json::{Value, json};

use crate::world::{World, chosen, words};

const PRUNE: &str = "/api/session/prune";

struct Server {
    process: Child,
    address: String,
    token: String,
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Reply {
    #[track_caller]
    fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Server {
    fn start(world: &World, arguments: &str) -> Self {
        let mut command = world.command(&words(&format!("serve --listen 127.0.0.1:0 {arguments}")));
        // No real scheduler can be found there.
        let mut process = command.env("PATH", world.root.join("bin")).spawn().unwrap();
        let link = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) = link.strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
        Self { process, address: address.into(), token: token.into() }
    }

    /// `headers` are all that is sent, the length aside.
    fn exchange(&self, request: &str, headers: &str, body: &str) -> Reply {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let request =
            format!("{request} HTTP/1.1\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        // The server may answer, and hang up, before it has read everything.
        let _ = stream.write_all(request.as_bytes());
        let mut reply = Vec::new();
        let _ = stream.read_to_end(&mut reply);
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    fn credentials(&self) -> String {
        format!("host: {}\r\nauthorization: Bearer {}\r\n", self.address, self.token)
    }

    fn get(&self, path: &str) -> Reply {
        self.exchange(&format!("GET {path}"), &self.credentials(), "")
    }

    fn post(&self, path: &str, body: Value) -> Reply {
        self.exchange(&format!("POST {path}"), &self.credentials(), &body.to_string())
    }

    fn consent(&self) -> Value {
        json!({"plan": self.get("/api/plan").is(200)["plan"], "apply": true})
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn world() -> (World, Zuno) {
    let world = World::new();
    let old = Spec::new("old").days(100).title("</script><b>bold");
    let zuno = world.zuno([old, Spec::new("shared").days(100).shared(), Spec::new("young").days(10).created(200)]);
    world.policy("zuno", r#"trash after="90d""#);
    (world, zuno)
}

fn with(mut request: Value, more: Value) -> Value {
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

#[test]
fn a_preview_is_inert_and_has_the_bytes_of_the_command() {
    let (world, _) = world();
    let server = Server::start(&world, "");
    let before = world.tree();
    let project = world.json("status")["stores"][0]["projects"][0]["name"].as_str().unwrap().to_owned();
    for (query, flags) in [
        ("olderThan=90", "--older-than 90"),
        ("olderThan=90&allProjects=true&by=created", "--older-than 90 --all-projects --by created"),
        ("olderThan=0&allProjects=true&includeShared=true", "--older-than 0 --all-projects --include-shared"),
        ("olderThan=4294967295&allProjects=true&store=zuno", "--older-than 4294967295 --all-projects"),
        (&format!("olderThan=90&project={project}"), &format!("--older-than 90 --project {project}")),
    ] {
        let printed = world.run(&format!("prune {flags} --format json")).exits(0).stdout;
        assert_eq!(server.get(&format!("{PRUNE}?{query}")).body, printed, "{query}");
    }
    assert_eq!(world.tree(), before);
}

#[test]
fn a_prune_needs_apply_and_passes_the_gates() {
    let (world, zuno) = world();
    let server = Server::start(&world, "");
    let delete = json!({"olderThan": 90, "allProjects": true, "action": "delete"});
    let message = "session prune mutation requires `apply: true`; nothing was changed";
    assert_eq!(
        server.post(PRUNE, delete.clone()).is(400),
        json!({"error": {"code": "invalid_request", "message": message}})
    );
    let delete = with(delete, json!({"apply": true}));
    for wrong in [json!({"apply": "true"}), json!({"project": "x"}), json!({"olderThan": -1}), json!({"projcet": "x"})]
    {
        server.post(PRUNE, with(delete.clone(), wrong)).is(400);
    }
    server.post(&format!("{PRUNE}?project=x"), delete.clone()).is(400);
    let shared = with(delete.clone(), json!({"includeShared": true}));
    assert_eq!(server.post(PRUNE, shared.clone()).is(409)["error"]["code"], "maintenance_refused");
    assert_eq!(server.post(PRUNE, with(delete.clone(), json!({"action": "archive"}))).is(200)["changed_sessions"], 1);
    assert_eq!(zuno.ids().unwrap().len(), 3);
    assert_eq!(server.post(PRUNE, delete).is(200)["selected_session_ids"], json!(["ses_old"]));
    server.post(PRUNE, with(shared, json!({"force": true}))).is(200);
    assert_eq!(zuno.ids().unwrap(), ["ses_young"]);
}

#[test]
fn a_request_cannot_name_a_path() {
    let (world, zuno) = world();
    world.hermes([Spec::new("other").days(100)]);
    let server = Server::start(&world, "");
    let copy = world.root.join("copy.db");
    std::fs::copy(&zuno.db, &copy).unwrap();
    let project = world.json("status --store zuno")["stores"][0]["projects"][0]["name"].as_str().unwrap().to_owned();
    std::fs::create_dir_all(&project).unwrap();
    std::os::unix::fs::symlink(&project, world.root.join("link")).unwrap();
    world.run("prune --store zuno --older-than 90 --project link").exits(0);
    let copy = copy.display();
    for query in ["", &format!("store={copy}"), &format!("store=zuno%3D{copy}"), "store=zuno&project=link", "path=/"] {
        server.get(&format!("{PRUNE}?olderThan=90&{query}")).is(400);
    }
    server.get(&format!("{PRUNE}?olderThan=90&store={}", zuno.db.display())).is(200);
}

#[test]
fn every_route_needs_the_token_and_this_site() {
    let (world, _) = world();
    let server = Server::start(&world, "--allow-host retain.example");
    let document = server.get("/openapi.json").is(200);
    let token = &server.token;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let status = |headers: &str| {
                let reply = server.exchange(&format!("{} {path}?token={token}", method.to_uppercase()), headers, "{}");
                assert!(!reply.body.contains("ses_") && reply.head.contains("default-src 'none'"));
                reply.status
            };
            for bearer in ["", "Bearer ", &format!("Bearer {}", &token[1..]), &format!("Basic {token}")] {
                assert_eq!(status(&format!("host: localhost\r\nauthorization: {bearer}\r\n")), 401, "{path}");
            }
            let foreign = [
                "",
                "host: other.example\r\n",
                "host: localhost.other.example\r\n",
                "host: localhost\r\norigin: null\r\n",
                "host: localhost:1\r\norigin: http://localhost:2\r\n",
            ];
            for site in foreign {
                assert_eq!(status(&format!("{site}authorization: Bearer {token}\r\n")), 403, "{path} {site}");
            }
        }
    }
    for site in ["host: [::1]:9", "host: Retain.example\r\norigin: https://retain.example"] {
        server.exchange("GET /api/auto", &format!("{site}\r\nauthorization: bearer {token}\r\n"), "").is(200);
    }
}

#[test]
fn a_weak_token_or_a_bad_policy_stops_it_from_starting() {
    let world = World::new();
    for token in ["", " ", "short"] {
        let mut serve = world.command(&words("serve --listen 127.0.0.1:0"));
        world.finish(serve.env("RETAIN_TOKEN", token)).exits(1).complains("at least 16");
    }
    world.run("serve absent.kdl --listen 127.0.0.1:0").exits(1).complains("absent.kdl");
}

#[test]
fn requests_are_bounded_and_wrong_ones_are_named() {
    let (world, _) = world();
    let server = Server::start(&world, "--policy policy.kdl");
    server.post(PRUNE, json!({"project": "x".repeat(1 << 20)})).is(413);
    server.exchange(&format!("POST {PRUNE}"), &server.credentials(), &"[".repeat(100_000)).is(400);
    server.get("/../policy.kdl").is(404);
    assert!(server.exchange(&format!("DELETE {PRUNE}"), &server.credentials(), "").head.contains("allow: GET, POST"));
    world.write("policy.kdl", "rule {");
    assert_eq!(server.get("/api/plan").is(409)["error"]["code"], "invalid_policy");
}

#[test]
fn only_what_was_previewed_is_applied_once_and_can_be_restored() {
    let (world, mut zuno) = world();
    world.write("policy.kdl", world.read("policy.kdl") + r#"notify "/bin/sh" "-c" "/bin/cat >sent.json""#);
    let server = Server::start(&world, "--policy policy.kdl");
    let consent = server.consent();
    assert_eq!(server.get("/api/explain?id=ses_old").is(200)["action"], "trash");
    server.get("/api/explain?id=absent").is(404);
    zuno.add(Spec::new("unseen").days(100)).unwrap();
    zuno.close().unwrap();

    server.post("/api/apply", with(consent.clone(), json!({"apply": false}))).is(400);
    let report = server.post("/api/apply", consent.clone()).is(200);
    assert_eq!(zuno.ids().unwrap(), ["ses_shared", "ses_unseen", "ses_young"]);
    assert_eq!(chosen(&serde_json::from_str(&world.read("sent.json")).unwrap(), "trash"), ["ses_old"]);
    server.post("/api/apply", consent).is(404);

    assert_eq!(server.get("/api/trash").is(200)["stores"][0]["bundles"][0]["sessions"], json!(["ses_old"]));
    let page = server.get("/page/trash").body;
    assert!(page.contains(r#"data-restore data-id="ses_old""#) && page.contains("bold") && !page.contains("<b>"));
    for wrong in [json!({"ids": ["ses_old"]}), json!({"apply": true}), json!({"ids": ["absent"], "apply": true})] {
        server.post("/api/restore", wrong).is(400);
    }
    server.post("/api/restore", json!({"run": report["run"], "apply": true})).is(200);
    assert_eq!(zuno.ids().unwrap().len(), 4);
}

#[test]
fn limits_and_forecasts_are_refused() {
    let (world, zuno) = world();
    world.write("policy.kdl", world.read("policy.kdl") + "limit percent=1");
    let ahead = Server::start(&world, "policy.kdl --now 2999-01-01");
    let server = Server::start(&world, "--policy policy.kdl");
    ahead.post("/api/apply", with(ahead.consent(), json!({"overLimit": true}))).is(409);
    let consent = server.consent();
    assert_eq!(server.post("/api/apply", consent.clone()).is(409)["error"]["code"], "over_limit");
    assert_eq!(zuno.ids().unwrap().len(), 3);
    assert_eq!(server.post("/api/apply", with(consent, json!({"overLimit": true}))).is(200)["totals"]["trashed"], 1);
}

#[test]
fn the_advisor_takes_each_answer() {
    let (world, zuno) = world();
    let server = Server::start(&world, "");
    for answer in ["later", "off"] {
        assert_eq!(server.post("/api/auto", json!({"answer": answer})).is(200), world.json("auto status"));
        assert_eq!(server.get("/api/auto").is(200)["state"], answer);
    }
    assert_eq!(server.get("/api/advice").is(200)["question"], Value::Null);
    let on = with(server.consent(), json!({"answer": "on"}));
    server.post("/api/auto", with(on.clone(), json!({"apply": false}))).is(400);
    assert_eq!(server.post("/api/auto", on.clone()).is(409)["error"]["code"], "schedule_failed");
    assert_eq!(zuno.ids().unwrap().len(), 3);
    crate::auto::fake_schedulers(&world, &["crontab", "launchctl"]);
    assert_eq!(server.post("/api/auto", on).is(200)["state"], "on");
    assert_eq!(zuno.ids().unwrap().len(), 2);
}

#[test]
fn a_store_narrows_the_users_own_policy_and_a_project_must_be_one() {
    let (world, _) = world();
    world.hermes([Spec::new("other").days(100)]);
    let own = r#"store "zuno"; store "hermes"; rule "mine" { keep "forever" }"#;
    world.write(world.home.join(".config/retain/auto.kdl").to_str().unwrap(), own);
    let server = Server::start(&world, "--store hermes");
    let plan = server.get("/api/plan").is(200);
    assert_eq!((plan["stores"].as_array().unwrap().len(), &plan["totals"]["trashed"]), (1, &json!(0)));
    server.get(&format!("{PRUNE}?olderThan=90&project=/")).is(400);

    let by_link = own.replace(r#"store "hermes""#, r#"store "hermes" path="~/unmounted"; hold "case" reason="Audit""#);
    world.write(world.home.join(".config/retain/auto.kdl").to_str().unwrap(), by_link);
    assert!(server.get("/api/plan").is(409).to_string().contains("cannot find its own"));
}

#[test]
fn mutations_take_turns_while_previews_answer() {
    let world = World::new();
    let zuno = world.zuno((1..=24).map(|days| Spec::new(format!("s{days}")).days(f64::from(days) + 0.5)));
    // As a running agent does, so that previews and runs meet in the database's shared memory.
    let agent = rusqlite::Connection::open(&zuno.db).unwrap();
    agent.query_row("SELECT count(*) FROM session", [], |_| Ok(())).unwrap();
    let server = &Server::start(&world, "");
    let is_done = AtomicBool::new(false);
    let replies = thread::scope(|threads| {
        for _ in 0..6 {
            threads.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    server.get(&format!("{PRUNE}?olderThan=1&allProjects=true")).is(200);
                }
            });
        }
        let prune = |days| {
            let request = json!({"olderThan": days, "allProjects": true, "action": "delete", "apply": true});
            threads.spawn(move || server.post(PRUNE, request))
        };
        let replies = [24, 16, 5].map(prune).map(|prune| prune.join());
        is_done.store(true, Ordering::Relaxed);
        replies
    });
    let changed: u64 = replies.map(|reply| reply.unwrap().is(200)["changed_sessions"].as_u64().unwrap()).iter().sum();
    assert_eq!((changed, zuno.ids().unwrap().len()), (20, 4));
    retain_synth::inspect::check_sound(&zuno.db).unwrap();
}

#[test]
fn a_refusal_tells_the_notify_lines() {
    let (world, _) = world();
    let notify = r#"notify "/bin/sh" "-c" "/bin/cat > sent.json""#;
    world.write("policy.kdl", format!("{}limit percent=1\n{notify}", world.read("policy.kdl")));
    let server = Server::start(&world, "--policy policy.kdl");
    server.post("/api/apply", server.consent()).is(409);
    assert_eq!(serde_json::from_str::<Value>(&world.read("sent.json")).unwrap()["event"], "refused");
}

#[test]
fn a_prune_heeds_a_hold_of_the_served_policy_before_that_is_applied() {
    let (world, _) = world();
    world.write(
        world.home.join(".config/retain/auto.kdl").to_str().unwrap(),
        r#"store "zuno"; hold "case" reason="Audit""#,
    );
    let server = Server::start(&world, "");
    let before = world.tree();
    server.post(PRUNE, json!({"olderThan": 90, "allProjects": true, "action": "delete", "apply": true})).is(200);
    assert_eq!(world.tree(), before);
}

#[test]
fn a_store_that_is_out_of_reach_does_not_leave_its_name_to_another() {
    let (world, zuno) = world();
    std::fs::rename(&zuno.data, world.root.join("prod")).unwrap();
    std::os::unix::fs::symlink("unmounted", &zuno.data).unwrap();
    world
        .write("policy.kdl", r#"store "zuno"; store "prod" kind="zuno" path="prod"; rule "old" { trash after="90d" }"#);
    let server = Server::start(&world, "--policy policy.kdl");
    let status = |store| server.get(&format!("{PRUNE}?olderThan=90&allProjects=true&store={store}")).status;
    assert_eq!((status("prod"), status("zuno")), (200, 400));
    let before = world.tree();
    world.run("prune --policy policy.kdl --older-than 90 --all-projects --delete --yes").exits(1).complains("zuno");
    assert_eq!(world.tree(), before);
}
