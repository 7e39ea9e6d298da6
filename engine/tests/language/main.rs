//! The policy language and the decision code, through the engine's public API. Nothing here touches a store.

mod architecture;
mod conditions;
mod deciding;
mod diagnostics;
mod docs;
mod formatting;
mod layouts;
mod mutations;
mod properties;
mod reading;
mod support;
