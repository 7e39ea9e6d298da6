//! The OpenAPI 3.1 document, from the routes and the schemas of their types.

use hyper::Method;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::endpoint::{Output, Route};
use super::response::ApiError;

const FAILURES: [(&str, &str); 6] = [
    ("400", "The request makes no sense"),
    ("401", "The token is missing or wrong"),
    ("403", "The Host or the Origin is not this server"),
    ("404", "There is no such session or plan"),
    ("409", "A safety gate refused, the policy has changed or does not load, or the run did not finish"),
    ("default", "The request is too large or too slow, or a store cannot be read"),
];

pub(super) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|all| all.definitions_path = "/components/schemas".into());
    let mut inputs = settings.clone().with(|all| all.inline_subschemas = true).into_generator();
    let mut outputs = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut inputs, &mut outputs);
    }
    let failure = outputs.subschema_for::<ApiError>();
    let mut schemas = outputs.take_definitions(true);
    schemas.insert("Error".into(), json!({"type": "object", "required": ["error"], "properties": {"error": failure}}));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "retain", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}

fn operation(route: &Route, inputs: &mut SchemaGenerator, outputs: &mut SchemaGenerator) -> Value {
    let as_json = |schema: Value| json!({"application/json": {"schema": schema}});
    let content = match route.output {
        Output::Json(schema) => as_json(schema(outputs).into()),
        Output::Text(types) => types.iter().map(|media| (*media, json!({}))).collect(),
    };
    let mut operation =
        json!({"summary": route.summary, "responses": {"200": {"description": "Done", "content": content}}});
    for (status, description) in FAILURES {
        let mut content = as_json(json!({"$ref": "#/components/schemas/Error"}));
        if route.path == "/" {
            content["text/html"] = json!({});
        }
        operation["responses"][status] = json!({"description": description, "content": content});
    }
    let input = Value::from((route.input)(inputs));
    if route.method == Method::GET {
        let parameter = |(name, schema): (&String, &Value)| {
            let required = input["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            json!({"name": name, "in": "query", "required": required, "schema": schema})
        };
        operation["parameters"] = input["properties"].as_object().into_iter().flatten().map(parameter).collect();
    } else {
        operation["requestBody"] = json!({"required": true, "content": as_json(input)});
    }
    operation
}
