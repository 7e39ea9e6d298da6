//! Receipts in a bucket of any server that speaks S3. Delivery needs only `PutObject`.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use retain_engine::Host;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use ureq::http::request::Builder;
use ureq::http::{Request, StatusCode, Uri};

use super::Archive;
use super::aws::Account;
use crate::run::http::Connection;

const TIMEOUT: Duration = Duration::from_secs(20);
/// Above the receipt of a store with a million sessions.
const MAX_BYTES: u64 = 256 << 20;
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub(super) struct Bucket {
    account: Account,
    connection: Connection,
    /// Its address, without a final slash.
    url: String,
    prefix: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Object>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    code: String,
    #[serde(default)]
    message: String,
}

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
}

impl Bucket {
    pub(super) fn open(name: &str, prefix: &str, host: &Host) -> Result<Self> {
        let account = Account::of(host)?;
        let url = address(name, account.endpoint.as_deref(), &account.region);
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.context("the endpoint or the region is not valid; write `AWS_ENDPOINT_URL` as `https://HOST`")?;
        Ok(Self { connection: Connection::to(&uri, TIMEOUT, host)?, account, url, prefix: prefix.to_owned() })
    }

    fn url_of(&self, key: &str) -> String {
        format!("{}/{}", self.url, utf8_percent_encode(&format!("{}{key}", self.prefix), IN_PATH))
    }

    fn send(&self, request: Builder, body: &[u8]) -> Result<Reply> {
        let request = request.header("x-amz-content-sha256", hex::encode(Sha256::digest(body))).body(body)?;
        let mut reply = self.connection.send(&self.account.sign(request)?)?;
        Ok(Reply { status: reply.status(), body: reply.body_mut().with_config().limit(MAX_BYTES).read_to_vec()? })
    }

    fn page(&self, token: Option<&str>) -> Result<Page> {
        let encoded = |text| utf8_percent_encode(text, IN_QUERY);
        let token = token.map(|token| format!("&continuation-token={}", encoded(token))).unwrap_or_default();
        let url = format!("{}/?list-type=2&prefix={}{token}", self.url, encoded(&self.prefix));
        let body = self.send(Request::get(url), &[])?.into_body()?;
        quick_xml::de::from_reader(&body[..]).context("the server's answer is not a list of keys")
    }
}

impl Archive for Bucket {
    fn put(&self, key: &str, content: &[u8]) -> Result<()> {
        // A bucket with Object Lock takes nothing without a checksum.
        let checksum = BASE64_STANDARD.encode(Sha256::digest(content));
        let request =
            Request::put(self.url_of(key)).header("if-none-match", "*").header("x-amz-checksum-sha256", checksum);
        let reply = self.send(request, content)?;
        if reply.status == StatusCode::PRECONDITION_FAILED { Ok(()) } else { reply.into_body().map(drop) }
    }

    /// A machine may only write there.
    fn lacks(&self, _: &str) -> bool {
        false
    }

    fn keys(&self) -> Result<Vec<String>> {
        let (mut keys, mut token) = (Vec::new(), None);
        loop {
            let page = self.page(token.as_deref())?;
            keys.extend(page.contents.iter().filter_map(|it| it.key.strip_prefix(&self.prefix)).map(str::to_owned));
            if !page.is_truncated {
                return Ok(keys);
            }
            let next = page.next_continuation_token;
            ensure!(next.is_some() && next != token, "the server cut its list of keys short, and gave no way to go on");
            token = next;
        }
    }

    fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.send(Request::get(self.url_of(key)), &[])?.into_body()
    }

    fn readers(&self) -> usize {
        Connection::POOL
    }
}

impl Reply {
    fn into_body(self) -> Result<Vec<u8>> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        Err(match quick_xml::de::from_reader(&self.body[..]) {
            Ok(Failure { code, message }) => anyhow!("the server answered {}, {code}: {message}", self.status),
            Err(_) => anyhow!("the server answered {}", self.status),
        })
    }
}

/// Amazon's certificate does not cover a name with a dot as a subdomain, and other servers seldom have subdomains.
fn address(bucket: &str, endpoint: Option<&str>, region: &str) -> String {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    match endpoint {
        Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        None if bucket.contains('.') => format!("https://s3.{region}.{domain}/{bucket}"),
        None => format!("https://{bucket}.s3.{region}.{domain}"),
    }
}

#[cfg(test)]
mod tests {
    use super::address;

    #[test]
    fn a_bucket_is_a_subdomain_only_where_that_works() {
        assert_eq!(address("b", Some("http://127.0.0.1:1/"), "r"), "http://127.0.0.1:1/b");
        assert_eq!(address("b", None, "eu-west-1"), "https://b.s3.eu-west-1.amazonaws.com");
        assert_eq!(address("a.b", None, "eu-west-1"), "https://s3.eu-west-1.amazonaws.com/a.b");
    }
}
