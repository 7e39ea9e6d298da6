//! Receipts in a bucket, against SeaweedFS and against servers that misbehave, all on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use retain_synth::Spec;

use crate::world::{Outcome, World, tool, words};

const IDENTITIES: &str = r#"{"identities": [
    {"name": "admin", "credentials": [{"accessKey": "admin", "secretKey": "secret"}], "actions": ["Admin", "Read", "List", "Write"]},
    {"name": "laptop", "credentials": [{"accessKey": "laptop", "secretKey": "secret"}], "actions": ["Write"]},
    {"name": "auditor", "credentials": [{"accessKey": "auditor", "secretKey": "secret"}], "actions": ["Read", "List"]}
]}"#;

struct Server {
    process: Child,
    port: u16,
}

impl Server {
    fn start(world: &World) -> Option<Self> {
        let mut weed = world.program(tool("weed", "SeaweedFS")?.to_str().unwrap());
        let root = world.write("s3/identities.json", IDENTITIES).parent().unwrap().display().to_string();
        weed.args(words("server -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3.port.iceberg=0"));
        weed.args(words(&format!(
            "-dir={root} -s3.config={root}/identities.json -filer.localSocket={root}/filer -s3.localSocket={root}/s3 \
             -master.volumeSizeLimitMB=16 -volume.max=64 -volume.minFreeSpace=0"
        )));
        let names = ["s3", "master", "volume", "filer"]
            .into_iter()
            .flat_map(|it| [format!("{it}.port"), format!("{it}.port.grpc")]);
        let free: Vec<_> = names.map(|name| (name, TcpListener::bind("127.0.0.1:0").unwrap())).collect();
        let ports: Vec<_> =
            free.into_iter().map(|(name, socket)| (name, socket.local_addr().unwrap().port())).collect();
        weed.args(ports.iter().map(|(name, port)| format!("-{name}={port}")));
        let mut server =
            Self { process: weed.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), port: ports[0].1 };
        while TcpStream::connect(("127.0.0.1", server.port)).is_err() {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server has ended");
            sleep(Duration::from_millis(200));
        }
        Some(server)
    }

    /// Makes the buckets or the empty objects of a curl pattern.
    fn put(&self, world: &World, pattern: &str) {
        let mut curl = world.program("curl");
        curl.args(words("-fsS --retry 5 -X PUT --aws-sigv4 aws:amz:us-east-1:s3 --user admin:secret"));
        curl.args([
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            &format!("http://127.0.0.1:{}/{pattern}", self.port),
        ]);
        world.finish(&mut curl).exits(0);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn laptop() -> World {
    let world = World::new();
    world.zuno([Spec::new("old").days(100)]);
    world.write("p.kdl", "store \"zuno\"\nreceipts \"s3://audit/all+teams\"\nrule \"r\" { delete after=\"90d\" }");
    world
}

/// Runs `retain` against the server at `port`, with the keys of `user` if there is one.
fn run(world: &World, port: u16, user: Option<&str>, line: &str) -> Outcome {
    let mut retain = world.command(&words(line));
    retain.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}")).env("AWS_EC2_METADATA_DISABLED", "true");
    retain.envs(user.iter().flat_map(|user| [("AWS_ACCESS_KEY_ID", *user), ("AWS_SECRET_ACCESS_KEY", "secret")]));
    world.finish(&mut retain)
}

#[test]
fn receipts_arrive_once_after_refusals_and_are_found_past_the_first_page() {
    let world = laptop();
    let Some(server) = Server::start(&world) else { return };
    server.put(&world, "audit");
    let apply = |user| run(&world, server.port, user, "apply p.kdl --yes").exits(0);
    apply(None).complains("there are no credentials");
    apply(Some("auditor")).complains("deliver 2 receipts").complains("403 Forbidden, AccessDenied");
    assert_eq!(apply(Some("laptop")).stderr, "");

    std::fs::remove_file(world.home.join(".local/share/zuno/.retain/delivered.json")).unwrap();
    world.write("home/.aws/credentials", "[default]\naws_access_key_id=laptop\naws_secret_access_key=secret\n");
    assert_eq!(apply(None).stderr, "");

    // A page has 1,000 keys, and these come before any host's name.
    server.put(&world, "audit/all%2Bteams/-[1-1001]");
    let audit = |user| run(&world, server.port, Some(user), "audit s3://audit/all+teams --format json");
    let store = &audit("auditor").exits(0).json()["stores"][0];
    assert_eq!([&store["runs"], &store["deleted"]], [4, 1]);
    audit("laptop").exits(1).complains("AccessDenied");
    run(&world, server.port, Some("admin"), "audit s3://absent").exits(1).complains("NoSuchBucket");
}

#[test]
fn a_server_that_hangs_is_given_up_and_fails_no_run() {
    let (world, deaf) = (laptop(), TcpListener::bind("127.0.0.1:0").unwrap());
    let ran = run(&world, deaf.local_addr().unwrap().port(), Some("laptop"), "apply p.kdl --yes --metrics m.prom");
    ran.exits(0).prints("1 deleted").complains("tries again to deliver 1 receipt").complains("timeout");
    assert!(world.read("m.prom").lines().any(|it| it.starts_with("retain_undelivered_receipts") && it.ends_with(" 1")));
}
