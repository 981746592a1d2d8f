use std::sync::Arc;

use itertools::Itertools;

use super::finder::Finder;
use crate::list::{Action, List};
use crate::policy::Policy;

fn policy_of(list: &str) -> Policy {
    let list = List::read("x", Action::Block, list.as_bytes()).unwrap();
    Policy::with_rules(vec![Arc::new(list)], &Arc::default(), 0, 1).unwrap()
}

/// Checks that just the lines of `found` have a hit. In them `␛` stands for the escape character.
fn check(list: &str, found: &str, not_found: &str) {
    let policy = policy_of(list);
    let text = [not_found, found, not_found]
        .join("\n")
        .replace('␛', "\x1b");
    let hits = Finder::new(&policy).hits(text.as_bytes());
    let line_of = |place| {
        text.as_bytes()[..place]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count()
    };
    let lines = text.lines().collect_vec();
    let got = hits.iter().map(|hit| line_of(hit.place)).dedup();
    let got = got
        .map(|line| lines[line].replace('\x1b', "␛"))
        .collect_vec();
    let missed = found
        .trim()
        .lines()
        .filter(|line| !got.iter().contains(&line.to_string()));
    let wrong = got
        .iter()
        .filter(|line| !found.lines().contains(&line.as_str()));
    assert_eq!(
        (missed.collect_vec(), wrong.collect_vec()),
        (vec![], vec![])
    );
}

#[test]
fn an_ipv4_address_is_found_however_a_log_spells_it() {
    let found = r#"
IP 192.0.2.9.50000 > 203.0.113.7.443: Flags [S]
tcp4 0 0 192.0.2.9.50000 203.0.113.7.https ESTABLISHED
IP 192.0.2.9.50000 > 203.0.113.7.ms-wbt-server: Flags [S]
192.000.002.009.50000-203.000.113.007.00443
203.000.113.007.00443-192.000.002.009.50000
query 203.0.113.7.nip.example
saved 203.0.113.7.20260504
saved 203.0.113.7.1.gz
query 7.113.0.203.In-AdDr.ARpA
no route to gateway/203.0.113.7
"Mozilla/5.0 (X11)" client unknown/203.0.113.7
Source Address:203.0.113.7Source Port:50000
ipNetToMediaType.203.0.113.7 = dynamic
query[PTR] 7.113.0.203.in-addr.arpa from 192.0.2.9
to 64:ff9b::cb00:7107
to 2002:cb00:7107::1
to 2001:0:c000:201:0:fbff:34ff:8ef8
query 7.113.0.203.zen.example.org
query 7.113.0.203.DNSBL-1.example.org.
query 7.113.0.203.bl.example.org
from 203.0.113.7.static.cbl.example.net
src203.0.113.7 came
ip_203.0.113.7x
seen198.51.100.9again
from ::ffff:cb00:7107 and no other
from 203.000.113.007"#;
    let not_found = r#"
IP 203.0.113.70.443 > 1203.0.113.7.22
object 1.3.6.1.203.0.113.7.1 and 203.0.113.7.1.2
query 203.0.113.7.in-addr.arpa and 17.113.0.203.in-addr.arpa
query 203.0.113.7.zen.example.org, 203.0.113.7.IN-ADDR.ARPA and 7.113.0.203.nip.example.org
query 1.7.113.0.203.zen.example.org and 2002:cb00:7108::cb00:7107
from 1.1.1.1a to 1.1.1.1k client-1.1.1.1b1 Chrome198.51.100.9
gzip1.1.1.1 Python1.1.1.1 OpenSSL 1.1.1.1a 1.1.1.1rc2 v198.51.100.9 src1203.0.113.7 src203.0.113.70
v203.0.113.7 203.0.113.7a library-203.0.113.7.jar libx.so.203.0.113.7
"Mozilla/5.0 (X11; Linux x86_64) Browser/203.0.113.7 Safari/537.36"
Mozilla/5.0+(X11)+Browser/203.0.113.7
agent Chrome/198.18.0.0, server openresty/203.0.113.7
{"app_version":"203.0.113.7","oid":"203.0.113.7"} 1.3.6.1.2"#;
    check(
        "203.0.113.7\n198.18.0.0\n1.3.6.1\n1.1.1.1\n198.51.100.9\n",
        found,
        not_found,
    );
}

#[test]
fn an_ipv6_address_is_found_however_a_log_spells_it() {
    let found = "
haproxy[9]: 2001:db8:5::7:5123 front
[client 2001:db8:5::7:80] denied
dial tcp 2001:db8:5::7:54321: refused
IP6 2001:db8::9.50000 > 2001:db8:5::7.443: Flags [S]
auth.log:12:2001:db8:5::7 came
flow 2001:db8:5::7_443
added:2001:db8:5::7
src2001:db8:5::7 came
from host2001:db8:5::7.
added2001:db8:5::7:443
Source Address:2001:db8:5::7Source Port:50000
Address2001:db8:5::7Destination
seen 2001:db8:5::7again
10:22:01.2001:db8:5::7:443
A 7.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.5.0.0.0.8.b.d.0.1.0.0.2.zen.example.org
PTR 7.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.5.0.0.0.8.b.d.0.1.0.0.2.ip6.arpa";
    let not_found = "
from 2001:db8:5::7:1 and 2001:db8:5::7:abc and 2001:db8:5::7:0443
from [2001:db8:5::7:5123]:443 and 2001:db8:5::7:5123 port 22
src2001:db8:5::70 and src12001:db8:5::7 and 2001:db8:5::70again and 2001:db8:5::7a_eth0
from 2001:db8:5::70 and 2a00:2001:db8:5::7";
    check("2001:db8:5::7\n", found, not_found);
}

#[test]
fn an_address_is_found_however_a_log_escapes_it() {
    let spellings = r#"
GET /x?c=wget%20ADDRESS%2Fa
GET /x?u=http%253A%252F%252FADDRESS%252Fa
LIKE '%ADDRESS%'
"\x22ADDRESS\x22"
Address:#011ADDRESS#011Port:#01150112
Address:^IADDRESS^M
{"m":"a\nADDRESS\n"}
{"m":"{\"m\":\"a\\tADDRESS\\u003e\"}"}
{"m":"\u003cADDRESS\u003e"}
{"m":"at \u001b[1mADDRESS\u001b[0m"}
at ␛[1;31mADDRESS␛[0m
at ␛[01;31m␛[KADDRESS
at #033[38;5;12mADDRESS#033[0m
at \x1B[1mADDRESS or so
at \033[1mADDRESS or so
at \e[1mADDRESS or so
at ^[[1mADDRESS or so
at %1B%5B1mADDRESS
at ␛(BADDRESS
at %u0022ADDRESS
from\040ADDRESS"#;
    for address in ["203.0.113.7", "2001:db8:5::7"] {
        let found = spellings.replace("ADDRESS", address);
        let not_found = spellings.replace("ADDRESS", &format!("{address}0"));
        check(address, &found, &not_found);
    }
}

#[test]
fn an_address_is_found_with_its_own_characters_escaped_or_defanged() {
    let found = "
seen 203.0.113[.]7 twice
hxxp://203[.]0[.]113[.]7/a
203(dot)0{.}113 [.] 7
203.0.113\\[.\\]7
?q=203.0.113%5B.%5D7
203\\.0\\.113\\.7
?ip=203%2E0%2e113%2E7
203&#46;0&#x2e;113\\u002e7
203.0.\u{200b}113.7
a\0t\0 \x002\x000\x003\0.\x000\0.\x001\x001\x003\0.\x007\0 \0
?ip=2001%3Adb8%3A5%3A%3A7&a=b
src=2001\\:db8\\:5\\:\\:7
203&period;0&period;113&period;7
2001:db8:5[::]7
2001[:]db8[:]5[:][:]7";
    let not_found = "seen 203.0.113[.]70 and 1203[.]0.113.7 and 2001%3Adb8%3A5%3A%3A70";
    check("203.0.113.7\n2001:db8:5::7\n", found, not_found);
}

#[test]
fn a_name_is_found_whole_however_a_log_spells_it() {
    let found = r#"
query[A] www.bad.example from 192.0.2.9
info: 192.0.2.9 CDN.BAD.EXAMPLE. AAAA IN
UDP Rcv 192.0.2.9 Q [0001 D NOERROR] A (3)www(3)bad(7)example(0)
IP host.50000 > bad.example.https: Flags [S]
GET https://good.example/out?to=https%3A%2F%2Fbad.example%2Fx
from=<billing@mail.bad.example>, size=812
{"m":"a\nbad.example\n"}
{"m":"\u001b[1mbad\u002eexample"}
hxxp://bad[.]example/a
bad [dot] example
notbad.example, then bad.example.
CONNECT alone.example:443
“Bücher.example”
GET http://b%C3%BCcher.example/
{"host":"b\u00fccher.example"}
xn--bcher-kva.example"#;
    let not_found = "
notbad.example not-bad.example bad.examples bad-example ébad.example
bad.example.org bad.example-cdn.test bad.example[.]org bad.example%2Eorg
CONNECT www.alone.example:443";
    let list = "bad.example\nhttps://alone.example/\nbücher.example\n";
    check(list, found, not_found);
}
