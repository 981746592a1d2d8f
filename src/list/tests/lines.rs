//! Plain lists, lines in words that we don't know, records and prose.

use super::check;

pub(super) const CASES: &str = r#"
Rule Name:    Bad
--------------------
Enabled:      Yes
RemoteIP:     A.1/32,A.2/32
Action:       Block

Rule Name:    Admin
Enabled:      Yes
RemoteIP:     B.1/32
Action:       Allow

Rule Name:    Old
Enabled:      No
RemoteIP:     B.2/32
Action:       Block
Ok.
=> A.1 A.2 ! switched off
----
- ip: B.1
  action: allow
- action: deny
  ip: A.1
- ip: B.2
  action: "allow" # the office
=> A.1 ! opposite
----
set where=reason=spam
ip: B.1
reason: ssh
ip: A.2
reason: spam
=> A.2
----
name: mine
blocked:
- A.1
- "A.2"
blocked_v6: ["2001:db8::1", "2001:db8::2"]
=> A.1 A.2 2001:db8::1 2001:db8::2
----
deny:
  - A.1
allow:
  v4:
    - B.1
=> refused ! field=deny[]
----
set field=deny
deny:
  - A.1
allow:
  - B.1
=> A.1
----
Addresses that are not allowed
A.1
null
A.2
=> A.1 A.2
----
Allowed
B.1
=> refused ! says the opposite
----
[gesperrt]
A.1
[erlaubt]
B.1
=> refused ! format=plain
----
set field=gesperrt
[gesperrt]
A.1
[erlaubt]
B.1
=> A.1
----
Gesperrt
Adresse
A.1

Erlaubt
Adresse
B.1
=> refused ! 2 places
----
禁止 A.1
禁止 A.2
允许 B.1
=> refused ! field=禁止
----
set field=weiger
weiger A.1
laat toe B.1
=> A.1
----
set field=nonsense
weiger A.1
=> refused ! it has `weiger`
----
route add A.1 reject
route add A.2 reject
=> A.1 A.2
----
ipfw table 1 add A.1
ipfw table 2 add B.1
=> refused ! 2 places
----
ufw deny from A.1
ufw deny from A.2 comment "seen by B.9"
ufw allow from B.1
ufw deny from B.2 to any port 22
=> A.1 A.2 ! some ports
----
tcp|in|d=22|s=B.1
any 0.0.0.0/0
A.1
/gate.php
A.2
=> A.1 A.2 ! some ports
----
acl bad { A.0/30; !A.1; };
=> A.0 A.2/31 ! lets in
----
acl bad {
  A.1; A.2;
};
acl ours {
  B.1;
};
=> refused ! 'test.field=acl bad'
----
Rate limit exceeded for B.1
=> refused ! error message
----
A.0/30
!A.1
=> A.0 A.2/31 ! lets in
----
A.1
/* was
B.1 */
A.2 /*.php
/* B.2
=> A.1 A.2 ! never ends
----
A.1 (seen by B.1)
=> A.1 ! from notes
----
A.10 - 20
=> refused ! field=1-3
----
set field=1-3
A.10 - 20
=> A.10-A.20
----
A.1
A.2
A.3
B.0,24
=> refused ! field=1/2
----
A.1, A.2, A.3
=> A.1 A.2 A.3
----
A.0 255.255.255.0
A.1
=> A.0/24 A.1
----
http://A.1:8080/a?b=B.1
https://user@[2001:db8::1]/
http://files.example.com/B.2
bad.example.com
=> A.1 2001:db8::1 /files.example.com bad.example.com
----
127.0.0.1 localhost
::1 ip6-localhost
255.255.255.255 broadcasthost
0.0.0.0<tab>ads.example.com
=> =ads.example.com
----
Office #1, Inc:A.1-A.9
block:2001:db8::1-2001:db8::5
A.010 - A.020 , 000 , campus
B.000 - B.255 , 200 , friends
=> A.1-A.9 2001:db8::1-2001:db8::5 A.10-A.20 ! lets in
----
2|test|20260101|3|19830705|20260101|+0000
test|*|ipv4|*|2|summary
test|NL|asn|64496|1|20260101|allocated
test|NL|ipv4|198.18.0.0|768|20260101|assigned|x
test|BE|ipv6|2001:db8::|32|20260101|allocated|y
=> 198.18.0.0-198.18.2.255 2001:db8::/32
----
"test";"NL";"ipv4";"A.0";"4";"20260101";"assigned"
test;NL;ipv4;B.0;256.0;20260101;assigned
=> A.0/30 ! not valid
----
set where=country=nl
test|NL|ipv4|A.0|4|20260101|assigned
test|BE|ipv4|B.0|4|20260101|assigned
test|NL|ipv4|255.255.255.0|257|20260101|assigned
test|NL|ipv4|198.18.0.0|2
=> A.0/30 ! cut short
----
- The pages sit on A[.]1 and A[.]2. They use Chrome/120.0.0.0 and [Convert]::Add(x).
-203[.]0.113[.]3
* ++A[.]4++, hxxp://A.5%20, \\A[.]6@80\x, A[.]7/4471.dat or hxxp://A[.]8/24
Greeting: hello<nul>v2
## 203{.}0{.}113{.}9, 203(dot)0(dot)113(dot)10, 203[.]0.113.11, 203[.0[.113[.12, 203.0.113\[.\]13, 203.0.113 [.] 14
Blocks: B[.]0/25, B[.]200-B[.]210, 2001:db8[:]:/32 and A[.]20 - B[.]250
=> A.1 A.2 A.3 A.4 A.5 A.6 A.7 A.8 A.9 A.10 A.11 A.12 A.13 A.14 B.0/25 B.200-B.210 B.250 A.20 2001:db8::/32
----
<html><p>It calls A[.]1 or A[.]256.</p>
=> A.1 ! not a valid
----
<html><p>Too many requests from B.1</p>
=> refused ! HTML
----
A[.]1 # seen with B[.]1
#B[.]2
=> A.1 ! left out 2 addresses from comments
----
RewriteCond %{REMOTE_ADDR} !^198\.51\.100\.1$
=> refused ! is rejected
----
It came from A[.]1, and moved to B.1 inside.
=> refused ! format=prose
----
set as=search
Servers: A.1
It came from A.2, and moved to A.3.
To stop it: iptables -A INPUT -s A.4 -j DROP
=> A.1 A.2 A.3 A.4 ! searched for
----
set as=search
A.1
A.256
=> A.1 ! not a valid
----
set as=search
# C2 at A.1
A.2
=> A.1 A.2 ! searched for
----
set as=search
The actor used A.1 and A.2.
access-list 1 deny B.0 0.0.0.255
=> A.1 A.2 B.0 B.0/24 ! searched for
----
set as=search
<html><p>C2 A.1 and A.2</p>
=> A.1 A.2 ! searched for
----
block A[.]1
block A[.]2
allow B[.]1
=> A.1 A.2 ! allows its
----
[gesperrt]
A[.]1
[erlaubt]
B[.]1
=> refused ! field=gesperrt
----
The implant calls cdn‑sync[.]test every hour of the day, and A[.]9 too.
It then calls login.micr0-
  auth[.]test and 203.0.113[.]
66 every hour, and it staged its data on B[.]220 through B[.]225 in May, and on a[.]test[.]
Its domains-
b[.]test (phishing), hxxps://d[.]test/x-
e[.]test, and it went from A[.]1 through 203.0.200[.]1 to a server that is well-

c[.]test-
=> A.9 cdn-sync.test login.micr0-auth.test B.220-B.225 A.66 a.test b.test /d.test A.1 203.0.200.1 e.test c.test
----
We saw these in the campaign of May.
Bad IPs:
A[.]1 and A[.]2
d41d8cd98f00b204e9800998ecf8427e
Bad domains:
a[.]test
URLs
hxxp://b[.]test/x
=> A.1 A.2 a.test /b.test
----
We saw these in the campaign of May.
Lures:
A[.]1
Servers:
A[.]2
=> A.1 A.2
----
Attackers
A.1
Victims
B.1
=> refused ! field=attackers
----
attackers
A.1
victims
B.1
=> refused ! field=attackers
----
set field=src_ip
src_ip
A.1
NULL
A.2
=> A.1 A.2
----
set field=attacker_ips
attacker_ips
A.1
victim_ips
B.1
=> A.1
----
set field=attackers
Attackers
A.1,ssh
Victims
B.1,web
=> A.1
----
Attackers
A.1 22
Our own hosts
B.1 80
=> refused ! a heading stands between its rows
----
Attackers,
ip,why
A.1,ssh
Victims,
ip,why
B.1,web
=> refused ! a heading stands between its rows
----
ip,why
A.1,ssh
null,
ip,why
A.2,web
End of export
=> A.1 A.2
----
- ip: A[.]1
  action: block
- ip: B[.]1
  action: allow
=> A.1 ! marked as
----
A[.]1
# B[.]1 is a false positive
A[.]2 and A[.]3
=> refused ! format=prose
----
SetEnvIf Remote_Addr "198\.51\.100\.1" office
=> refused ! error message
----
A[.]1 - 203.9.0[.]9
A[.]2-203.9.0[.]17
=> A.1 203.9.0.9 A.2 203.9.0.17
----
A.1 (scanner)
B.1 (allow)
B.2 - whitelisted
B.3 trusted
=> A.1 ! allows its
----
## Extern
- `A.1`
## Intern
- `B.1` (web server)
=> refused ! field=extern
----
## Extern
| IP | Why |
| A.1 | C2 |
## Intern
| IP | Why |
| B.1 | ours |
=> refused ! 2 places
----
## Scanners
A.1
## Spammers
A.2
=> A.1 A.2
----
trusted: [B.1,
  B.2,
  B.3]
A.1
=> A.1 ! left out 2 addresses marked
----
B.1 has exceeded the limit. Try later.
=> refused ! error message
----
Ihre Adresse ist gesperrt:
B.1
=> refused ! error message
----
<p>203.0.113<span class="x">[.]</span>1, 203.0.113&#46;2, 203.0.<wbr>113[.]3.then B[.]1.nip[.]io</p>
=> A.1 A.2 A.3 B.1.nip.io
----
set format=prose
# From A.1.
=> A.1
----
set format=nonsense
A.1
=> refused ! `hosts.deny`
"#;

#[test]
fn each_has_one_place_or_is_refused() {
    super::check(CASES);
}

#[test]
fn a_record_is_whole_wherever_the_reading_pauses() {
    let record = |number: u32| {
        let action = ["deny", "allow"][number as usize % 2];
        let address = std::net::Ipv4Addr::from(0xc612_0000 + number);
        format!("- ip: {address}\n  action: {action}\n")
    };
    let list = super::read(String::from_iter((0..40_000).map(record))).unwrap();
    let entries = super::entries(&list);
    assert_eq!(
        (entries.len(), &*entries[19_999]),
        (20_000, "79997 198.18.156.62")
    );
}

#[test]
fn a_search_goes_back_to_the_start_of_a_long_file() {
    let text = format!("[a]\n{}[b]\n203.0.113.1\n", "192.0.2.1\n".repeat(60_000));
    assert_eq!(
        super::read_with(&text, &["as=search"]).unwrap().entries(),
        60_001
    );
    assert_eq!(
        super::read(text).unwrap_err().kind(),
        crate::ErrorKind::Ambiguous
    );
}

#[test]
fn running_text_is_offered_as_prose_first() {
    let first_advice = |text: &str| super::read(text).unwrap_err().parts().1[0].clone();
    let sentences = "The actor first came from 203.0.113.1 on Monday.
It then moved its server to 203.0.113.2 and kept it.
";
    assert!(first_advice(sentences).contains("format=prose"));
    assert!(first_advice("a,b\n203.0.113.1,203.0.113.200\n").contains("field=a"));
}

#[test]
fn a_comment_that_is_just_the_opposite_verdict_starts_a_section() {
    for title in [
        "Allowlist",
        "Allow list",
        "white list:",
        "Whitelist - do not block",
        "Whitelisted IPs (never block these)",
        "False positives",
        "Do not block",
        "--- Allowlist ---",
    ] {
        check(&format!(
            "# Blocklist
A.1
A.2

# {title}
B.1
=> refused ! field=blocklist
----
A.1
# {title}
B.1
=> refused ! field=plain
----
# Blocklist
A.1 scanner
A.2
# {title}
B.1 our office
=> refused ! field=blocklist
----
set as=allow
# {title}
B.1
# Blocked
A.1
=> refused ! field=blocked"
        ));
    }
    check(
        "set as=allow
B.1
# Blocked by mistake
# CIDR blocks
# IP block
B.2
=> B.1 B.2
----
A.1
# Trusted Shops scraper
# host.clean
## allowed-casino.example
# clean-mx
# CleanTalk
A.2
# Banned: in May
A.3
# false positive
#B.1
A.4
# whitelisted: cdn.example
A.5
# Whitelist
# B.1

# SSH scanners
A.6
=> A.1 A.2 A.3 A.4 A.5 A.6
----
A.1 Safe Host Ltd
A.2 legitimate site, compromised
A.3 safe=false
B.1 safe
=> A.1 A.2 A.3 ! the line allows
----
ip,note
A.1,scanner
# Allowlist
B.1,office
=> refused ! sets some of its entries apart
----
A.1
#Allowlist
B.1
=> refused ! sets some of its entries apart
----
A.1
### Allowlist ###

# The resolver dns.example
B.1
=> refused ! 2 places",
    );
}

#[test]
fn an_entry_that_says_only_false_is_no_entry() {
    check(
        r#"{"A.1": true, "B.1": false}
=> A.1 ! left out 1 address marked
----
A.1,true
B.1,FALSE
=> A.1 ! left out 1 address marked
----
A.1: true
B.1: false
=> A.1 ! switched off"#,
    );
}

#[test]
fn a_network_with_parts_left_out_is_rejected() {
    for line in ["2001:db8:2:*", "2001:db8/32", "2001:db8:1:2/64", "*.*.2.1"] {
        let list = super::read(format!("203.0.113.1\n{line}\n")).unwrap();
        assert_eq!([list.entries(), list.rejected()], [1, 1], "{line}");
    }
}

#[test]
fn a_small_size_is_never_taken_for_a_prefix_length() {
    check(
        r#"ip,size
192.0.2.0,256
B.0,16
A.0,64
=> refused ! field=ip/size
----
set field=1/2
192.0.2.0,256
B.0,16
A.0,8
10.0.0.0,8
2001:db8::,32
=> 192.0.2.0/24 B.0/28 A.0/29 10.0.0.0/29 2001:db8::/32
----
set field=1/2
10.0.0.0,8
192.0.2.8,64
=> 10.0.0.0/8 ! longer than the address
----
set field=1/2
192.0.2.0,24
10.0.0.0,8
B.0,16
=> 192.0.2.0/24 10.0.0.0/8 ! a prefix length or a size
----
set field=ip/size
[{"ip": "192.0.2.0", "size": 256}, {"ip": "B.0", "size": 16}]
=> 192.0.2.0/24 ! a prefix length or a size"#,
    );
}
