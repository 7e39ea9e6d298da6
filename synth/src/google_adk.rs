//! The two session services of Google's Agent Development Kit that use SQLite.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::schema::{Table, table};
use crate::{Database, Home, Shape, Spec, Store};

/// Which service wrote a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// `DatabaseSessionService`, whose times are text.
    Database,
    /// `SqliteSessionService`, whose times are seconds.
    Sqlite,
}

/// A store of sessions. A session's application is the project of its [`Spec`], and its own id is the name.
pub struct GoogleAdk {
    /// The home that it is in.
    pub home: Home,
    /// The database's file.
    pub db: PathBuf,
    /// For rows that no [`Spec`] describes.
    pub database: Database,
    service: Service,
}

impl GoogleAdk {
    /// Creates an empty `app/.adk/session.db`.
    pub fn create(home: &Path, service: Service, now: Timestamp) -> Result<Self> {
        let db = home.join("app/.adk/session.db");
        let mut database = Database::at(&db);
        let times = if service == Service::Database { Table::text } else { Table::real };
        let session = "app_name, user_id, session_id";
        database.create([
            times(table("sessions").text("app_name! user_id! id! state!"), "create_time! update_time!")
                .key("app_name, user_id, id"),
            times(table("events").text("id! app_name! user_id! session_id! invocation_id!"), "timestamp!")
                .text("event_data")
                .key(&format!("id, {session}"))
                .cascade(session, "sessions(app_name, user_id, id)")
                .when(service == Service::Database, |events| events.index(&format!("{session}, timestamp"))),
            times(table("user_states").text("app_name! user_id! state!"), "update_time!").key("app_name, user_id"),
            times(table("app_states").id("app_name").text("state!"), "update_time!"),
        ])?;
        Ok(Self { home: Home::new(home, now), db, database, service })
    }

    /// Adds a session of this user, and returns `APP/USER/ID`.
    pub fn add_for(&mut self, user: &str, spec: &Spec) -> Result<String> {
        let (app, id, updated) = (&spec.project, &spec.name, self.time(spec.days)?);
        let shared = json!({"app_name": app, "state": {}, "update_time": updated});
        self.database.ensure("app_states", shared)?;
        let own = json!({"app_name": app, "user_id": user, "state": {"likes": format!("tea for {user}")}, "update_time": updated});
        self.database.ensure("user_states", own)?;
        let session = json!({
            "app_name": app, "user_id": user, "id": id, "state": {},
            "create_time": self.time(spec.created_days())?, "update_time": updated,
        });
        self.database.insert("sessions", spec.overriding(session))?;
        for message in spec.conversation() {
            let (author, role) = if message.role == "user" { ("user", "user") } else { ("helper", "model") };
            let event = json!({
                "id": format!("event-{}", message.number), "app_name": app, "user_id": user, "session_id": id,
                "invocation_id": format!("turn-{}", message.number / 2), "timestamp": self.time(message.days)?,
                "event_data": {"author": author, "content": {"role": role, "parts": [{"text": message.text}]}},
            });
            self.database.insert("events", event)?;
        }
        Ok([app, user, id].map(|part| part.replace('%', "%25").replace('/', "%2F")).join("/"))
    }

    fn time(&self, days: f64) -> Result<Value> {
        Ok(match self.service {
            Service::Database => self.home.ago(days)?.strftime("%F %T%.6f").to_string().into(),
            Service::Sqlite => self.home.seconds(days).into(),
        })
    }
}

impl Store for GoogleAdk {
    const SHAPE: Shape = Shape { messages: 10, passage: 200 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        self.add_for("ann", &spec)
    }

    fn close(&mut self) -> Result<()> {
        self.database.close()
    }
}
