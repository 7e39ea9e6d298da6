//! A session as JSON, in bundles and fixtures: a fact that is null is not applicable, and an absent one is unknown.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json, from_value};

use super::{Fact, FactName, FactType, Link, LinkKind, Session, Text, Value, Workplace};

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) | Self::Path(text) => text.serialize(serializer),
            Self::List(texts) => texts.serialize(serializer),
            Self::Time(time) => time.serialize(serializer),
            Self::Duration(duration) => duration.serialize(serializer),
            Self::Count(count) => count.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::Flag(flag) => flag.serialize(serializer),
        }
    }
}

impl Serialize for Fact<Text> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.known().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Fact<Text> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(Self::or_not_applicable)
    }
}

impl Serialize for Session {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        for &name in FactName::STORED {
            let fact = self.stored(name);
            if fact != Fact::Unknown {
                map.serialize_entry(name.name(), &fact.known())?;
            }
        }
        for kind in LinkKind::ALL {
            let targets: Vec<_> = self.links.iter().filter(|link| link.kind == kind).map(|link| &link.to).collect();
            if !targets.is_empty() {
                map.serialize_entry(kind.name(), &targets)?;
            }
        }
        (!self.elsewhere.is_empty()).then(|| map.serialize_entry("elsewhere", &self.elsewhere)).transpose()?;
        self.ends_with_parent.then(|| map.serialize_entry("ends_with_parent", &true)).transpose()?;
        self.last_turn.map(|time| map.serialize_entry("last_turn", &time)).transpose()?;
        self.lacks_turns.then(|| map.serialize_entry("lacks_turns", &true)).transpose()?;
        self.active.as_ref().map(|why| map.serialize_entry("active", why)).transpose()?;
        self.blocked.as_ref().map(|why| map.serialize_entry("blocked", why)).transpose()?;
        self.memory_source.then(|| map.serialize_entry("memory_source", &true)).transpose()?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Session {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields)
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Session;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Session, A::Error> {
        let (mut session, mut has_id) = (Session::default(), false);
        while let Some((name, json)) = fields.next_entry::<String, Json>()? {
            has_id |= name == "id";
            session.read_field(&name, json).map_err(|error| A::Error::custom(format!("`{name}`: {error}")))?;
        }
        if has_id { Ok(session) } else { Err(A::Error::missing_field("id")) }
    }
}

impl JsonSchema for Session {
    fn schema_name() -> Cow<'static, str> {
        "Session".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = Map::new();
        let mut add = |name: &str, mut schema: Schema, description: &str| {
            schema.insert("description".to_owned(), description.into());
            properties.insert(name.to_owned(), schema.into());
        };
        add("id", generator.subschema_for::<String>(), FactName::Id.doc());
        for fact in FactName::STORED {
            let schema = match fact.fact_type() {
                FactType::Text | FactType::Path | FactType::Duration => generator.subschema_for::<Option<String>>(),
                FactType::List => generator.subschema_for::<Option<Vec<String>>>(),
                FactType::Time => generator.subschema_for::<Option<jiff::Timestamp>>(),
                FactType::Count => generator.subschema_for::<Option<u64>>(),
                FactType::Number => generator.subschema_for::<Option<f64>>(),
                FactType::Flag => generator.subschema_for::<Option<bool>>(),
            };
            add(fact.name(), schema, fact.doc());
        }
        for kind in LinkKind::ALL {
            add(
                kind.name(),
                generator.subschema_for::<Vec<String>>(),
                "The ids of the sessions that it has this tie to.",
            );
        }
        add("elsewhere", generator.subschema_for::<Vec<Workplace>>(), "Where else it worked; holds try each.");
        add("ends_with_parent", generator.subschema_for::<bool>(), "Whether it is open until its parent closes it.");
        add("last_turn", generator.subschema_for::<jiff::Timestamp>(), "Its last turn, which `keep` ranks by.");
        add("lacks_turns", generator.subschema_for::<bool>(), "Whether its last turn cannot be read.");
        add("active", generator.subschema_for::<String>(), "Why it counts as in use.");
        add("blocked", generator.subschema_for::<String>(), "Why its store cannot give it up.");
        add("memory_source", generator.subschema_for::<bool>(), "Whether it is the only evidence of a memory.");
        json_schema!({
            "description": "One session. A fact that is null is not applicable, and an absent one is unknown.",
            "type": "object",
            "properties": properties,
            "required": ["id"],
            "additionalProperties": false,
        })
    }
}

impl Session {
    fn read_field(&mut self, name: &str, json: Json) -> serde_json::Result<()> {
        match name {
            "id" => self.id = from_value(json)?,
            "elsewhere" => self.elsewhere = from_value(json)?,
            "ends_with_parent" => self.ends_with_parent = from_value(json)?,
            "last_turn" => self.last_turn = from_value(json)?,
            "lacks_turns" => self.lacks_turns = from_value(json)?,
            "active" => self.active = from_value(json)?,
            "blocked" => self.blocked = from_value(json)?,
            "memory_source" => self.memory_source = from_value(json)?,
            _ if let Some(kind) = LinkKind::ALL.into_iter().find(|kind| kind.name() == name) => {
                self.links.extend(from_value::<Vec<Text>>(json)?.into_iter().map(|to| Link { kind, to }));
            }
            _ => {
                let fact = FactName::parse(name).filter(|fact| FactName::STORED.contains(fact));
                let fact = fact.ok_or_else(|| serde_json::Error::custom("a session has no such field"))?;
                self.set(
                    fact,
                    Fact::or_not_applicable((!json.is_null()).then(|| value(fact.fact_type(), json)).transpose()?),
                );
            }
        }
        Ok(())
    }
}

fn value(fact_type: FactType, json: Json) -> serde_json::Result<Value> {
    match fact_type {
        FactType::Text => from_value(json).map(Value::Text),
        FactType::Path => from_value(json).map(Value::Path),
        FactType::List => from_value(json).map(Value::List),
        FactType::Time => from_value(json).map(Value::Time),
        FactType::Duration => from_value(json).map(Value::Duration),
        FactType::Count => from_value(json).map(Value::Count),
        FactType::Number => from_value(json).map(Value::Number),
        FactType::Flag => from_value(json).map(Value::Flag),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_states_of_a_fact_survive() {
        let text = r#"{"id":"a","title":null,"tags":["x"],"updated":"2026-01-02T03:04:05Z","cost":0.5,"needs":["b"]}"#;
        let session: Session = serde_json::from_str(text).unwrap();
        assert_eq!(
            (&session.title, &session.model, session.cost),
            (&Fact::NotApplicable, &Fact::Unknown, Fact::Known(0.5))
        );
        assert_eq!(serde_json::to_string(&session).unwrap(), text);
        assert!(
            serde_json::from_str::<Session>(r#"{"id":"a","titel":"x"}"#).unwrap_err().to_string().contains("titel")
        );
    }
}
