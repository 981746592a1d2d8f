//! One request, through its proxy and its redirects.

use std::time::{Duration, Instant};

use base64::Engine;
use percent_encoding::percent_decode_str;
use ureq::ProxyProtocol;
use ureq::http::{HeaderName, Response, header};
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use super::cache::Validators;
use super::proxy;
use crate::base::error::bail;
use crate::{Error, Result};

const MAX_REDIRECTS: u32 = 5;
/// For a connection, and for each silence of the server.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(600);

pub(super) struct Request<'a> {
    pub url: &'a Url,
    /// This and the user's `headers` go only to the scheme, host and port of `url`.
    pub authorization: Option<&'a str>,
    pub headers: &'a [(&'a str, String)],
    pub validators: &'a Validators,
}

impl Request<'_> {
    /// Errors quote no URL, since one may hold a secret.
    pub fn send(&self) -> Result<Response<ureq::Body>> {
        let deadline = Instant::now() + MAX_DOWNLOAD_TIME;
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_to(&url, deadline, None)?;
            let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = header_text(&response, header::LOCATION).filter(|_| is_redirect)
            else {
                return Ok(response);
            };
            url = match url.join(&location) {
                Ok(next) if url.scheme() == "https" && next.scheme() == "http" => {
                    bail!("it redirects from https to http")
                }
                Ok(next) if matches!(next.scheme(), "http" | "https") => next,
                _ => bail!("the URL that it redirects to is not valid"),
            };
        }
        bail!("more than {MAX_REDIRECTS} redirects")
    }

    /// With `json` it is a POST.
    fn send_to(
        &self,
        url: &Url,
        deadline: Instant,
        json: Option<&[u8]>,
    ) -> Result<Response<ureq::Body>> {
        let chosen = proxy::choose(url, |name| std::env::var(name).ok())?;
        let proxy = chosen.as_ref().map(|chosen| &chosen.proxy);
        let forwarder =
            proxy.filter(|proxy| url.scheme() == "http" && proxy.protocol() == ProxyProtocol::Http);
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder()
            .user_agent(concat!("bloomgate/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .proxy(proxy.filter(|_| forwarder.is_none()).cloned())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(TIMEOUT))
            .timeout_connect(Some(TIMEOUT))
            .timeout_per_read(Some(TIMEOUT))
            .timeout_global(Some(deadline.saturating_duration_since(Instant::now())))
            .build();
        let agent = match forwarder {
            Some(proxy) => proxy::forwarding_agent(config, proxy, url),
            None => config.new_agent(),
        };

        let proxy_login = forwarder.and_then(|proxy| {
            Some(basic(format!(
                "{}:{}",
                proxy.username()?,
                proxy.password().unwrap_or_default()
            )))
        });
        let is_own_origin = url.origin() == self.url.origin();
        let headers = [
            (header::ACCEPT_ENCODING, Some("gzip")),
            (
                header::AUTHORIZATION,
                self.authorization.filter(|_| is_own_origin),
            ),
            (header::PROXY_AUTHORIZATION, proxy_login.as_deref()),
            (header::IF_NONE_MATCH, self.validators.etag.as_deref()),
            (
                header::IF_MODIFIED_SINCE,
                self.validators.last_modified.as_deref(),
            ),
        ];
        let mut request = ureq::http::Request::builder().uri(url.as_str());
        let own_headers = if is_own_origin { self.headers } else { &[] };
        for (name, value) in headers {
            let is_replaced = own_headers
                .iter()
                .any(|(own, _)| own.eq_ignore_ascii_case(name.as_str()));
            if let Some(value) = value.filter(|_| !is_replaced) {
                request = request.header(name, value);
            }
        }
        for (name, value) in own_headers {
            request = request.header(*name, value);
        }
        let response = match json {
            Some(json) => request
                .method("POST")
                .header(header::CONTENT_TYPE, "application/json")
                .body(json)
                .map(|request| agent.run(request)),
            None => request.body(()).map(|request| agent.run(request)),
        };
        match (response.map_err(ureq::Error::from).flatten(), &chosen) {
            (Ok(response), Some(chosen)) if response.status() == 407 => {
                bail!("{} wants a user and password", chosen.shown)
            }
            (Ok(response), _) => Ok(response),
            (Err(error), Some(chosen)) => bail!("through {}: {}", chosen.shown, explain(&error)),
            (Err(error), None) => Err(Error::new(explain(&error))),
        }
    }
}

/// A URL that takes JSON. No message shows it, since it is often a secret.
pub(crate) struct Webhook {
    url: Url,
    authorization: Option<String>,
}

impl Webhook {
    pub fn new(text: &str) -> Result<Self> {
        let Some(mut url) = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
        else {
            bail!("--webhook takes a URL that starts with http:// or https://");
        };
        let authorization = authorization_of(&url);
        let _ = url.set_password(None);
        let _ = url.set_username("");
        Ok(Self { url, authorization })
    }

    /// It follows no redirect.
    pub fn post(&self, json: &[u8], timeout: Duration) -> Result<()> {
        let request = Request {
            url: &self.url,
            authorization: self.authorization.as_deref(),
            headers: &[],
            validators: &Validators::default(),
        };
        match request
            .send_to(&self.url, Instant::now() + timeout, Some(json))?
            .status()
        {
            status if status.is_success() => Ok(()),
            status => bail!("the server answered {status}"),
        }
    }
}

/// The `Authorization` for the user and password of a URL, if it has any.
pub(super) fn authorization_of(url: &Url) -> Option<String> {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (login != ":").then(|| basic(percent_decode_str(&login).collect::<Vec<u8>>()))
}

fn basic(login: impl AsRef<[u8]>) -> String {
    format!(
        "Basic {}",
        base64::engine::general_purpose::STANDARD.encode(login)
    )
}

pub(super) fn header_text(response: &Response<ureq::Body>, name: HeaderName) -> Option<String> {
    response
        .headers()
        .get(name)?
        .to_str()
        .ok()
        .map(String::from)
}

/// Some of ureq's messages quote the URL, and so are replaced.
pub(super) fn explain(error: &ureq::Error) -> String {
    match error {
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Timeout(_) => "the server didn't answer in time".into(),
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            "the URL, or one that it redirects to, is not valid".into()
        }
        ureq::Error::Protocol(_) => "the answer is not valid HTTP".into(),
        other => other.to_string(),
    }
}
