//! Addresses, passwords and TLS.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use retain_engine::job::Task;
use retain_engine::policy::compile;
use retain_engine::syntax::Source;
use retain_engine::{Job, kinds};
use retain_synth::postgres::Framework::OpenAiAgents;

use super::{Site, start};
use crate::support::{Check, DELETE, KEEP, World, failure, skip};

#[test]
fn a_policy_with_a_password_is_refused_without_quoting_it() {
    for place in [
        r#"url="postgresql://a:hunter2@h/d""#,
        r#"url="postgres://h?password=hunter2""#,
        r#"path="postgresql://a:hunter2@h""#,
    ] {
        let mistakes =
            compile(&Source::new("policy.kdl", format!("store \"langgraph\" {place}")), kinds()).unwrap_err();
        let shown = format!("{:?}", miette::Report::new(mistakes));
        assert!(shown.contains("url-env") && shown.contains("*******") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn an_address_that_cannot_be_used_is_not_quoted() {
    let world = World::new(r#"store "langgraph" url-env="DATABASE_URL""#);
    assert!(failure(Ok(world.preview(KEEP))).contains("`DATABASE_URL` is not set"));
    let nowhere = format!("postgresql://a:hunter2@/d?host={}", world.path.display());
    for address in [&nowhere, "postgresql://a:hunter2/@/d", "mysql://a:hunter2@/d"] {
        let report = world.with_var("DATABASE_URL", address).preview(KEEP);
        assert!(report.failed() && !format!("{report:?}").contains("hunter2"), "{report:?}");
    }
    assert!(!Job::for_stores(&[nowhere], &world.host).err().unwrap().to_string().contains("hunter2"));
}

#[test]
fn passwords_and_certificates_are_found_and_checked_as_by_libpq() {
    let Some(server) = start("fsync = off") else { return skip("PostgreSQL is not installed") };
    let site = Site::on(Some(&server), "openai-agents").unwrap();
    site.fill(OpenAiAgents);
    let data = server.folder().join("data");
    let certify = |name: &str| {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=db -addext subjectAltName=DNS:db.test";
        let mut openssl = Command::new("openssl");
        openssl.args(request.split(' ')).args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")]);
        openssl.current_dir(&data).output().is_ok_and(|output| output.status.success())
    };
    if !certify("server") || !certify("other") {
        return skip("openssl is not installed");
    }
    chown(data.join("server.key"), Some(data.metadata().unwrap().uid()), None).unwrap();
    fs::write(data.join("pg_hba.conf"), "hostssl all app 127.0.0.1/32 scram-sha-256\nlocal all all trust\n").unwrap();
    site.sql("ALTER ROLE app PASSWORD 'hunter:2'");
    // The socket is named after the port.
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    fs::write(data.join("postgresql.auto.conf"), format!("ssl = on\nlisten_addresses = '127.0.0.1'\nport = {port}\n"))
        .unwrap();
    server.crash().unwrap();

    let at = |name: &str, query: &str| {
        let url = format!("postgresql://app@{name}:{port}/{}?hostaddr=127.0.0.1&{query}", site.database.name);
        site.with_var("DATABASE_URL", url)
    };
    let trusting = |file: &str, mode: &str| format!("sslmode={mode}&sslrootcert={}", data.join(file).display());
    let outcome = |world: World| world.preview(DELETE).stores.remove(0).error;
    assert!(outcome(at("db.test", "")).unwrap().contains("password"));
    assert!(outcome(at("db.test", "password=wrong")).unwrap().contains("authentication failed"));
    for (name, query, error) in [
        ("db.test", String::new(), None),
        ("db.test", "sslmode=disable".to_owned(), Some("pg_hba.conf")),
        ("db.test", trusting("server.crt", "verify-full"), None),
        ("else.test", trusting("server.crt", "verify-ca"), None),
        ("else.test", trusting("server.crt", "verify-full"), Some("not valid for name")),
        ("db.test", trusting("other.crt", "require"), Some("certificate")),
    ] {
        let found = outcome(at(name, &query).with_var("PGPASSWORD", "hunter:2"));
        assert!(
            found.as_deref().map(|found| error.is_some_and(|it| found.contains(it))) == error.map(|_| true),
            "{query}: {found:?}"
        );
    }

    let passfile = site.path.join(".pgpass");
    fs::write(&passfile, format!("else:*:*:*:wrong\ndb.test:{port}:*:app:hunter\\:2\n")).unwrap();
    fs::set_permissions(&passfile, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(outcome(at("db.test", "")).unwrap().contains("chmod 600"));
    fs::set_permissions(&passfile, fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(at("db.test", "").plan(DELETE).gone().len(), 2);

    let world = at("db.test", "password=hunter%3A2");
    let report = world.run(DELETE, &Task::Apply).unwrap();
    assert!(!report.failed() && !format!("{report:?} {:?}", world.job(KEEP).log("", 1).unwrap()).contains("hunter"));
}
