use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::http::{WebServer, response};
use crate::support::{Background, Dir, Ran, gzip};

const LIST: &str = "192.0.2.1\n192.0.2.2\n192.0.2.3\n192.0.2.4\n192.0.2.5\n";

fn fetch(dir: &Dir, server: &WebServer, more: &str) -> Ran {
    let ran = dir.run(&format!(
        "bloomgate lists --json -b http://me:s%40cret1@{}/secret2/feed.txt?key=secret3 {more}",
        server.address
    ));
    assert!(!format!("{ran:?}").contains("cret"), "{ran:?}");
    ran
}

/// A server whose list is in the directory's cache.
fn cached() -> (Dir, WebServer) {
    let (dir, server) = (Dir::new(), WebServer::start());
    server.answer(response(
        "200 OK",
        "ETag: \"one\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n",
        LIST,
    ));
    assert_eq!(
        fetch(&dir, &server, "--cache-dir cache").ok().json()["name"],
        "feed"
    );
    (dir, server)
}

#[test]
fn a_second_fetch_is_conditional_and_credentials_go_only_to_the_server() {
    let (dir, server) = cached();
    server.answer(response("304 Not Modified", "", ""));
    let ran = fetch(&dir, &server, "--cache-dir cache").ok();
    assert!(ran.json()["entries"] == 5 && ran.err.is_empty());
    let request = &server.requests()[1];
    assert!(
        [
            "if-none-match: \"one\"",
            "if-modified-since: Thu",
            "Basic bWU6c0BjcmV0MQ==",
            "?key=secret3"
        ]
        .iter()
        .all(|part| request.contains(part)),
        "{request}"
    );
    let files: Vec<_> = dir
        .path("cache")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(
        files.len() == 1
            && !format!("{files:?}{}", std::fs::read_to_string(&files[0]).unwrap())
                .contains("cret")
    );
}

#[test]
fn no_bad_answer_replaces_the_cached_copy() {
    let (dir, server) = cached();
    let whole = response("200 OK", "", LIST.repeat(2));
    let answers = [
        (
            response("429 Too Many Requests", "Retry-After: 60\r\n", ""),
            "429",
        ),
        (response("500 Internal Server Error", "", LIST), "500"),
        (
            response("200 OK", "", "<!DOCTYPE html>\n<p>192.0.2.9</p>"),
            "HTML",
        ),
        (whole[..whole.len() - 12].into(), "cut short"),
        (
            format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{LIST}198.18.0.0/2").into(),
            "cut short",
        ),
        (
            response(
                "200 OK",
                "Content-Encoding: gzip\r\n",
                &gzip(LIST.as_bytes())[..25],
            ),
            "cut short",
        ),
        (
            response(
                "200 OK",
                "Content-Encoding: gzip\r\n",
                gzip(&vec![b'1'; 3 << 20]),
            ),
            "longer than",
        ),
        (
            response("302 Found", "Location: /secret4\r\n", ""),
            "redirects",
        ),
        (response("200 OK", "", ""), "shrunk"),
    ];
    for (answer, cause) in answers {
        server.answer(answer);
        let ran = fetch(&dir, &server, "--cache-dir cache").ok();
        assert!(
            ran.json()["entries"] == 5
                && ran.err.contains(cause)
                && ran.err.contains("cached copy, which is"),
            "{cause}: {ran:?}"
        );
        if cause != "shrunk" {
            fetch(&dir, &server, "").fails(&["feed.txt", cause]);
        }
    }
    assert_eq!(dir.path("cache").read_dir().unwrap().count(), 1);
}

#[test]
fn a_redirect_is_followed_and_a_body_unpacked() {
    let (dir, server) = cached();
    let moved = |request: &str| match request.starts_with("GET /new") {
        true => response(
            "200 OK",
            "Content-Encoding: gzip\r\n",
            gzip(LIST.repeat(2).trim_end().as_bytes()),
        ),
        false => response("301 Moved Permanently", "Location: /new\r\n", ""),
    };
    server.answer_with(moved);
    assert_eq!(
        fetch(&dir, &server, "--cache-dir cache").ok().json()["entries"],
        10
    );
    server.answer(response("503 Service Unavailable", "", ""));
    assert_eq!(
        fetch(&dir, &server, "--cache-dir cache").ok().json()["entries"],
        10
    );
}

#[test]
fn only_a_small_list_may_lose_most_of_its_entries() {
    let (dir, server) = cached();
    for (body, entries) in [
        ("192.0.2.1\n".into(), 1),
        (LIST.repeat(40), 200),
        (LIST.repeat(19), 200),
    ] {
        server.answer(response("200 OK", "", body));
        assert_eq!(
            fetch(&dir, &server, "--cache-dir cache").ok().json()["entries"],
            entries
        );
    }
}

#[test]
fn a_password_follows_a_redirect_only_within_its_origin() {
    let (dir, first, second) = (Dir::new(), WebServer::start(), WebServer::start());
    let elsewhere = format!("Location: http://{}/\r\n", second.address);
    first.answer_with(move |request| match request.starts_with("GET /new") {
        true => response("302 Found", &elsewhere, ""),
        false => response("302 Found", "Location: /new\r\n", ""),
    });
    second.answer(response("200 OK", "", LIST));
    fetch(&dir, &first, "").ok();
    assert!(first.requests()[1].contains("Basic") && !second.requests()[0].contains("Basic"));
}

#[test]
fn a_proxy_gets_a_plain_request_and_is_named_when_it_fails() {
    let (dir, proxy, server) = (Dir::new(), WebServer::start(), WebServer::start());
    for answering in [&proxy, &server] {
        answering.answer(response("200 OK", "", LIST));
    }
    let through = |proxy: &str, exempt: &str| {
        dir.run(&format!(
            "env http_proxy={proxy} no_proxy={exempt} bloomgate lists -b http://{}/x?y",
            server.address
        ))
    };
    through(&format!("http://me:pw@{}", proxy.address), "10.0.0.0/8").ok();
    let request = &proxy.requests()[0];
    assert!(request.starts_with(&format!("GET http://{}/x?y HTTP/1.1", server.address)));
    assert!(request.contains("proxy-authorization: Basic bWU6cHc="));

    // A port that is bound and not listened on refuses connections, and no other test can take it.
    let unused = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    unused
        .bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let closed = unused.local_addr().unwrap().as_socket().unwrap();
    for scheme in ["http", "socks5"] {
        through(&format!("{scheme}://{closed}"), "10.0.0.0/8")
            .fails(&[&format!("the proxy {closed}")]);
    }
    assert!(server.requests().is_empty());
    through(&proxy.address, "127.0.0.0/8").ok();
    assert_eq!([proxy.requests().len(), server.requests().len()], [1, 1]);
}

#[test]
fn the_proxy_of_the_configuration_serves_all_but_loopback_and_is_never_shown() {
    let (dir, proxy, local) = (Dir::new(), WebServer::start(), WebServer::start());
    for answering in [&proxy, &local] {
        answering.answer(response("200 OK", "", LIST));
    }
    dir.write(
        "c.toml",
        format!("proxy = 'http://me:secret@{}'", proxy.address),
    );
    let line = format!(
        "env no_proxy= NO_PROXY= bloomgate lists --config c.toml -b http://feeds.invalid/x -b http://{}/y",
        local.address
    );
    dir.run(&line).ok();
    assert_eq!([proxy.requests().len(), local.requests().len()], [1, 1]);
    let request = &proxy.requests()[0];
    assert!(request.starts_with("GET http://feeds.invalid/x HTTP/1.1"));
    assert!(request.contains("proxy-authorization: Basic bWU6c2VjcmV0"));

    proxy.answer(response("407 Proxy Authentication Required", "", ""));
    let ran = dir.run(&line).fails(&["of --proxy wants a user"]);
    assert!(!ran.err.contains("secret"), "{ran:?}");
}

#[test]
fn tls_settings_that_would_do_nothing_are_refused() {
    let dir = Dir::new();
    dir.write("a.txt", LIST);
    for (arguments, cause) in [
        ("-b a.txt --set a.ca=a.txt", "for an https URL"),
        (
            "-b a=http://127.0.0.1:1 --set a.cert=a.txt",
            "for an https URL",
        ),
        (
            "-b a=https://127.0.0.1:1 --set a.key=secret",
            "needs a.cert",
        ),
        (
            "-b a=https://127.0.0.1:1 --set a.ca=a.txt",
            "no certificate",
        ),
        ("-b a=https://127.0.0.1:1 --set a.cert=a.txt", "in PEM"),
        (
            "-b a=https://127.0.0.1:1 --set a.cert=a.txt --set a.key=secret",
            "the file of `key`",
        ),
    ] {
        let ran = dir
            .run(&format!("bloomgate lists {arguments}"))
            .fails(&[cause]);
        assert!(!ran.err.contains("secret"), "{ran:?}");
    }
}

/// It wants a client's certificate, prints its port, and ends each body by closing the connection.
const TLS_SERVER: &str = r#"
import contextlib, socket, ssl
tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
tls.load_cert_chain("host.pem", "host.key")
tls.verify_mode = ssl.CERT_REQUIRED
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    with contextlib.suppress(OSError), tls.wrap_socket(listener.accept()[0], server_side=True) as client:
        client.recv(4096)
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\n192.0.2.1\n")
"#;

#[test]
#[ignore = "needs openssl and python3"]
fn a_feed_may_have_its_own_authority_and_want_a_certificate() {
    let dir = Dir::new();
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for (name, more) in [("ca", ""), ("other", ""), ("host", signed)] {
        dir.run(&format!(
            "{new} {more} -subj /CN={name} -keyout {name}.key -out {name}.pem"
        ))
        .ok();
    }
    dir.write("both.pem", dir.text("host.key") + &dir.text("host.pem"));
    dir.write("server.py", TLS_SERVER);
    let mut command = dir.command("python3 server.py");
    let mut server = Background(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
    let port = lines.next().unwrap().unwrap();
    let fetch = |settings: &str| {
        let settings = settings.replace("f.", "--set f.");
        dir.run(&format!(
            "bloomgate lists --json -b f=https://127.0.0.1:{port} {settings}"
        ))
    };
    for identity in ["f.cert=host.pem f.key=host.key", "f.cert=both.pem"] {
        assert_eq!(
            fetch(&format!("f.ca=ca.pem {identity}")).ok().json()["entries"],
            1
        );
    }
    fetch("f.cert=both.pem").fails(&["certificate"]);
    fetch("f.cert=both.pem f.ca=other.pem").fails(&["UnknownIssuer"]);
    fetch("f.ca=ca.pem").fails(&["f at https://127.0.0.1"]);
}

#[test]
fn a_key_in_the_path_names_no_list_and_is_hidden_where_the_server_repeats_it() {
    const KEY: &str = "9f3c1b7ad2e84f60a5c7e91b04d6f823";
    let (dir, server) = (Dir::new(), WebServer::start());
    let fetch = |body: String, more: &str| {
        server.answer(response("200 OK", "", body));
        let url = format!("http://{}/v1/{KEY}.txt", server.address);
        let ran = dir.run(&format!("bloomgate lists -b {url} {more}"));
        assert!(!format!("{ran:?}").contains(&KEY[..6]), "{ran:?}");
        ran
    };
    assert_eq!(
        fetch(LIST.into(), "--json").ok().json()["name"],
        "127.0.0.1"
    );
    let error = format!("unknown key in /v1/{KEY}.txt\n");
    fetch(error.clone(), "").fails(&["unknown key in /v1/(hidden)"]);
    let with_rejection = format!("{LIST}192.0.2.256 {KEY}\n");
    fetch(with_rejection.clone(), "--strict").fails(&["(hidden)"]);
    for body in [with_rejection, error] {
        let ran = fetch(body, "--cache-dir cache").ok();
        assert!(
            format!("{ran:?}").contains("192.0.2.256 (hidden)"),
            "{ran:?}"
        );
    }
}
