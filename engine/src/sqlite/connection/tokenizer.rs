//! FTS5's trigram tokenizer, as the agent's SQLite has it.
//!
//! Older versions end a text at its first NUL, and newer ones read on. An index is sound only if the words that are taken
//! out of it are those that were put in, so retain must do as the agent did.

#![expect(unsafe_code, reason = "rusqlite has no wrapper for tokenizers")]

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, slice};

use rusqlite::Connection;
use rusqlite::ffi::{self, Fts5Tokenizer, fts5_api, fts5_tokenizer};

use crate::error::Result;

type OnToken = Option<unsafe extern "C" fn(*mut c_void, c_int, *const c_char, c_int, c_int, c_int) -> c_int>;

/// The built-in tokenizer of one connection, or one instance of it.
struct BuiltIn {
    methods: fts5_tokenizer,
    /// Its user data, or the instance.
    state: *mut c_void,
    stops_at_nul: Arc<AtomicBool>,
}

/// Puts a tokenizer in the place of the built-in one, which it is like unless `stops_at_nul` is set.
pub(super) fn replace(connection: &Connection, stops_at_nul: Arc<AtomicBool>) -> Result<()> {
    let mut api: *mut fts5_api = ptr::null_mut();
    connection.query_row("SELECT fts5(?1)", [((&raw mut api).cast::<c_void>(), c"fts5_api_ptr")], |_| Ok(()))?;
    let methods = fts5_tokenizer { xCreate: None, xDelete: None, xTokenize: None };
    let mut built_in = Box::new(BuiltIn { methods, state: ptr::null_mut(), stops_at_nul });
    let mut own = fts5_tokenizer { xCreate: Some(create), xDelete: Some(delete), xTokenize: Some(tokenize) };
    let name = c"trigram".as_ptr();
    // SAFETY: `api` lives as long as the connection. SQLite copies `own`, and gives the box to `release` when it closes.
    let code = unsafe {
        match api.as_ref().and_then(|api| api.xFindTokenizer.zip(api.xCreateTokenizer)) {
            Some((find, register)) if find(api, name, &raw mut built_in.state, &raw mut built_in.methods) == 0 => {
                register(api, name, Box::into_raw(built_in).cast(), &raw mut own, Some(release))
            }
            _ => ffi::SQLITE_ERROR,
        }
    };
    if code == ffi::SQLITE_OK {
        Ok(())
    } else {
        Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None).into())
    }
}

unsafe extern "C" fn create(
    registered: *mut c_void,
    arguments: *mut *const c_char,
    count: c_int,
    made: *mut *mut Fts5Tokenizer,
) -> c_int {
    // SAFETY: `registered` is the box of `replace`, and the other arguments are passed on as they came.
    unsafe {
        let BuiltIn { methods, state, stops_at_nul } = &*registered.cast::<BuiltIn>();
        let mut instance = ptr::null_mut();
        let code = methods.xCreate.map_or(ffi::SQLITE_ERROR, |call| call(*state, arguments, count, &raw mut instance));
        if code == ffi::SQLITE_OK {
            let own = BuiltIn { methods: *methods, state: instance.cast(), stops_at_nul: Arc::clone(stops_at_nul) };
            *made = Box::into_raw(Box::new(own)).cast();
        }
        code
    }
}

unsafe extern "C" fn tokenize(
    own: *mut Fts5Tokenizer,
    context: *mut c_void,
    flags: c_int,
    text: *const c_char,
    mut length: c_int,
    on_token: OnToken,
) -> c_int {
    // SAFETY: `own` is a box of `create`, and `text` has `length` bytes.
    unsafe {
        let BuiltIn { methods, state, stops_at_nul } = &*own.cast::<BuiltIn>();
        if length > 0 && stops_at_nul.load(Ordering::Relaxed) {
            let end = memchr::memchr(0, slice::from_raw_parts(text.cast(), length as usize));
            length = end.map_or(length, |end| end as c_int);
        }
        methods.xTokenize.map_or(ffi::SQLITE_ERROR, |call| call(state.cast(), context, flags, text, length, on_token))
    }
}

unsafe extern "C" fn delete(own: *mut Fts5Tokenizer) {
    // SAFETY: `own` is a box of `create`, which SQLite deletes once.
    unsafe {
        let own = Box::from_raw(own.cast::<BuiltIn>());
        if let Some(call) = own.methods.xDelete {
            call(own.state.cast());
        }
    }
}

unsafe extern "C" fn release(registered: *mut c_void) {
    // SAFETY: it is the box of `replace`, which SQLite releases once.
    drop(unsafe { Box::from_raw(registered.cast::<BuiltIn>()) });
}
