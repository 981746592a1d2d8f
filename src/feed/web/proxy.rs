//! Which proxy a request goes through, by the environment variables that curl reads.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, NextTimeout, TcpConnector, Transport,
};
use ureq::{Agent, Proxy};
use url::{Host, Url};

use crate::Result;
use crate::base::error::bail;

/// A proxy, with words for it that hold no password.
pub(super) struct Chosen {
    pub proxy: Proxy,
    pub shown: String,
}

/// `variable` gives the value of an environment variable.
pub(super) fn choose(
    url: &Url,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Chosen>> {
    let first_set = |names: &[&'static str]| {
        let mut set = names
            .iter()
            .filter_map(|&name| Some((name, variable(name)?)));
        set.find(|(_, value)| !value.is_empty())
    };
    let exempt = first_set(&["no_proxy", "NO_PROXY"]).map(|(_, value)| value);
    if exempt.is_some_and(|exempt| {
        exempt
            .split([',', ' '])
            .any(|pattern| matches(pattern, url))
    }) {
        return Ok(None);
    }
    let names = match url.scheme() {
        "https" => ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        _ => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
    };
    let Some((name, value)) = first_set(&names) else {
        return Ok(None);
    };
    let Ok(proxy) = Proxy::new(&value) else {
        bail!("the proxy in ${name} is not a URL that starts with http, https, socks4 or socks5")
    };
    let shown = format!("the proxy {}:{} of ${name}", proxy.host(), proxy.port());
    Ok(Some(Chosen { proxy, shown }))
}

/// Whether an item of `NO_PROXY` covers a URL: `*`, a name with all below it, an address or a prefix.
fn matches(pattern: &str, url: &Url) -> bool {
    let address = match url.host() {
        _ if pattern == "*" => return true,
        Some(Host::Ipv4(address)) => IpAddr::from(address),
        Some(Host::Ipv6(address)) => IpAddr::from(address),
        Some(Host::Domain(name)) => {
            let domain = pattern
                .trim_start_matches('*')
                .trim_matches('.')
                .to_lowercase();
            let name = name.trim_end_matches('.');
            return name == domain || name.ends_with(&format!(".{domain}"));
        }
        None => return false,
    };
    pattern.trim_matches(['[', ']']).parse() == Ok(address)
        || pattern
            .parse()
            .is_ok_and(|network: IpNet| network.contains(&address))
}

/// An agent that hands `proxy` a plain request with the whole URL in its first line (RFC 9112,
/// 3.2.2). ureq itself asks for a tunnel, which proxies refuse for any port but 443.
pub(super) fn forwarding_agent(config: Config, proxy: &Proxy, url: &Url) -> Agent {
    let connector = TcpConnector::default().chain(WholeUrl(url.origin().ascii_serialization()));
    Agent::with_parts(config, connector, AlwaysTo(proxy.uri().clone()))
}

#[derive(Debug)]
struct AlwaysTo(Uri);

impl Resolver for AlwaysTo {
    fn resolve(
        &self,
        _: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        DefaultResolver::default().resolve(&self.0, config, timeout)
    }
}

/// Has the scheme and the host of the request.
#[derive(Debug)]
struct WholeUrl(String);

impl<T: Transport> Connector<T> for WholeUrl {
    type Out = WithOrigin<T>;

    fn connect(
        &self,
        _: &ConnectionDetails<'_>,
        inner: Option<T>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        Ok(inner.map(|inner| WithOrigin {
            inner,
            origin: Some(self.0.clone()),
        }))
    }
}

#[derive(Debug)]
struct WithOrigin<T> {
    inner: T,
    /// Until it has been sent.
    origin: Option<String>,
}

impl<T: Transport> Transport for WithOrigin<T> {
    fn transmit_output(&mut self, len: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        const METHOD: &[u8] = b"GET ";
        let Some(origin) = self.origin.take() else {
            return self.inner.transmit_output(len, timeout);
        };
        let output = self.inner.buffers().output();
        let whole = [METHOD, origin.as_bytes(), &output[METHOD.len()..len]].concat();
        for part in whole.chunks(output.len()) {
            self.inner.buffers().output()[..part.len()].copy_from_slice(part);
            self.inner.transmit_output(part.len(), timeout)?;
        }
        Ok(())
    }

    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_picks_the_variable_and_no_proxy_exempts() {
        let variable = |name: &str| match name {
            "http_proxy" => Some("plain.example:3128".into()),
            "ALL_PROXY" => Some("socks5://me:secret@all.example".into()),
            "NO_PROXY" => Some("10.0.0.0/8, .Example.org,::1,2001:db8::/32".into()),
            _ => None,
        };
        for (url, proxy) in [
            (
                "http://a.test/",
                "the proxy plain.example:3128 of $http_proxy",
            ),
            (
                "https://a.test/",
                "the proxy all.example:1080 of $ALL_PROXY",
            ),
            (
                "http://notexample.org/",
                "the proxy plain.example:3128 of $http_proxy",
            ),
            ("http://example.org/", ""),
            ("https://feeds.example.org:8443/", ""),
            ("http://10.1.2.3/", ""),
            ("http://[::1]/", ""),
            ("http://[2001:db8::9]/", ""),
        ] {
            let chosen = choose(&url.parse().unwrap(), variable).unwrap();
            assert_eq!(
                chosen.map(|it| it.shown).unwrap_or_default(),
                proxy,
                "{url}"
            );
        }
    }
}
