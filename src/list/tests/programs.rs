//! The lists of firewalls and servers, and lines in words that we don't know.

pub(super) const CASES: &str = r#"
Rule Name:    Bad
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
=> A.1 A.2 ! switched off
----
- ip: B.1
  action: allow
- action: deny
  ip: A.1
- addresses:
    - B.2
  action: "allow" # the office
=> A.1 ! opposite
----
- ip: A.1
  reason: ssh
- ip: A.2
  reason: spam
=> A.1 A.2
----
set where=reason=spam
ip: B.1
reason: ssh
ip: A.2
reason: spam
=> A.2
----
table <bad> { A.1, 198.51.100/24, A.2 }
table <bad> { A.3, B.256, A.4 }
=> A.1 A.2 A.3 A.4 ! not a valid
----
Deny from A.1 B.300
=> A.1 ! not a valid
----
-A INPUT -s A.1,B.0/33 -j DROP
=> A.1 ! prefix length
----
ALL: A.1 B.*
=> A.1 ! not a valid
----
block in from 198.18/16 to any
block in from A.1 to any
=> A.1 ! not a valid
----
2001:db8:1 REJECT
A.1 REJECT
=> A.1 ! not a valid
----
Connect:198.51.100 REJECT
=> B.0/24
----
A.1 REJECT
B.1 WARN new sender
=> A.1 B.1 ! 2 places
----
set field=geo bad
geo $bad {
  proxy B.1;
  A.1 1;
}
=> A.1
----
 0   blacklist   A.1   jan/02/2026
 1 X blacklist   B.1   jan/02/2026
=> A.1 ! switched off
----
access-list O extended deny ip host A.1 any
access-list O extended deny ip host B.1 any inactive
=> A.1 ! switched off
----
10 deny   A.0, wildcard bits 0.0.0.255 (3 matches)
=> A.0/24
----
create nets hash:ip family inet netmask 24
create hosts hash:ip family inet
add nets A.0
add nets B.0
add hosts 192.0.2.1
=> A.0/24 B.0/24 192.0.2.1 ! 2 places
----
create bad hash:ip,port family inet
add bad A.1,tcp:22
=> A.1 ! some ports
----
elements = { A.1 . 22, A.2 . 443 }
=> A.1 A.2 ! some ports
----
elements = { A.1 : drop, B.1 : accept, A.2 : drop }
=> A.1 A.2 ! allows
----
deny A.1; allow B.1; deny A.2;
=> A.1 A.2 ! allows
----
table <office> { A.1 }
pass in quick from <office>
=> A.1 ! line 2 does the opposite
----
table <bad> { A.1 }
block in quick from <bad>
pass in from ! <bad>
=> A.1
----
<zone target="ACCEPT">
<short>Trusted</short>
<source address="B.1"/>
</zone>
=> refused ! opposite
----
<RequireNone>
Require ip A.1
</RequireNone>
Require ip B.1
=> A.1 ! allows
----
-A INPUT ! -i lo -s A.1 -j DROP
=> A.1
----
A.0/24
!A.5
=> A.0/24 ! takes nothing out
----
*filter
:INPUT ACCEPT [0:0]
-A INPUT -s A.1/32 -m comment --comment "seen by B.9, allow never" -j DROP
-A INPUT -s A.2,A.3,A.4 -j DROP
COMMIT
=> A.1 A.2 A.3 A.4
----
-A INPUT -s A.1 -j DROP
-A INPUT -s B.1 -j RETURN
-D INPUT -s B.2 -j DROP
-A INPUT ! -s B.3 -j DROP
-A INPUT -s B.4 -d B.5 -j DROP
=> A.1 ! removes
----
-A INPUT -s A.1 -j DROP
-A INPUT -s B.1 -j LOG
=> A.1 B.1 ! 2 places
----
-A INPUT -s A.1 -p tcp --dport 22 -j DROP
=> A.1 ! some ports
----
Chain INPUT (policy ACCEPT)
target     prot opt source               destination
DROP       all  --  A.1          0.0.0.0/0
ACCEPT     all  --  B.1          0.0.0.0/0
=> A.1 ! allows
----
A.1
0.0.0.0/0 udp sport 161
=> A.1 ! --rule
----
table <bad> persist { A.0/30, \
    !A.1, B.7 }
=> B.7 A.0 A.2/31 ! exception
----
block in quick from { A.1 A.2 } to any
pass in from B.1
=> A.1 A.2 ! allows
----
table inet filter {
	set bad {
		type ipv4_addr
		flags interval,timeout
		elements = { A.1 timeout 1h expires 3m, A.4-A.6 comment "x",
			     A.8/30, A.20,
			     A.30 }
	}
	set bad6 {
		type ipv6_addr
		elements = { 2001:db8::1,
			     2001:db8::2 }
	}
}
=> A.1 A.4-A.6 A.8/30 A.20 A.30 2001:db8::1 2001:db8::2
----
table inet filter {
	set bad { type ipv4_addr; elements = { A.1 } }
	set allowed_v4 {
		elements = { B.1,
			B.2 }
	}
	chain in {
		ip saddr B.3 counter packets 0 bytes 0 accept comment "ours"
		ip saddr { B.4,
			B.5 } accept
		ip saddr != B.6 drop
	}
}
=> A.1 ! set allowed_v4
----
set field=office
set bad {
	elements = { A.1 }
}
set office {
	elements = { B.1,
		B.2 }
}
=> B.1 B.2
----
set empty {
	type ipv4_addr
}
=>
----
create bad bitmap:ip range A.0-A.255
add bad A.1 timeout 5 comment "like B.1"
add bad A.2,tcp:80
=> A.1 A.2 ! some ports
----
Name: bad
Type: hash:net
Header: family inet hashsize 1024
Members:
A.1

Name: office
Type: hash:net
Members:
B.1
=> A.1 B.1 ! `name office` (1, first on line 10)
----
/ip firewall address-list
add address=A.1 comment="seen with B.1" list=bad
add address=A.2-A.9 comment=a-long-note \
    list=bad
add address=A.\
    10 list=bad
add address=B.2 disabled=yes list=bad
=> A.1 A.2-A.9 A.10 ! switched off
----
set where=list=bad
add list=bad address=A.1
add list=office address=B.1
=> A.1
----
:do { add address=A.1 list=bad } on-error={}
:do { add address=B.1 list=office } on-error={}
=> A.1 B.1 ! 2 places
----
ip access-list extended BAD
 remark ours is B.1
 ! so is B.2
 10 deny ip A.0 0.0.0.3 any log
 20 deny ip host A.9 any
 30 deny ip A.10 0.0.0.0 any
 no deny ip host B.3 any
 40 permit ip B.0 0.0.0.255 any
 50 deny ip B.0 0.0.255.0 any
=> A.0/30 A.9 A.10 ! gaps
----
object-group network BAD
 description as B.1 saw them
 network-object host A.1
 network-object A.4 255.255.255.252
=> A.1 A.4/30
----
geo $bad {
  default 0;
  A.1 1;
  B.0/24 0;
}
=> A.1 ! allows
----
<RequireAll>
  Require all granted
  Require not ip A.1 A.2 198.18
  Require ip B.0/24
</RequireAll>
=> 198.18.0.0/16 A.1 A.2 ! allows
----
Order allow,deny
Deny from A.1 198.18.3. bad.example.com
Allow from all
=> 198.18.3.0/24 A.1
----
A.1<tab>REJECT go away
198.18.3<tab>REJECT
B.1<tab>OK
B.2<tab>permit_auth_destination
=> A.1 198.18.3.0/24 ! allows
----
ALL: A.1, A.2, A.3 : deny
ALL: [2001:db8::]/32
ALL: 198.18. EXCEPT 198.18.0.0/255.255.128.0
ALL: B.1 : allow
=> A.1 A.2 A.3 2001:db8::/32 198.18.128.0/17 ! exception
----
sshd:A.1
sshd:A.2:deny
sshd:198.18.
=> A.1 A.2 198.18.0.0/16
----
<?xml version="1.0"?>
<ipset type="hash:net">
  <description>as B.1 saw them</description>
  <!-- B.2,
       B.3 -->
  <entry>A.0/30</entry>
</ipset>
=> A.0/30
----
<zone>
  <rule family="ipv4">
    <source address="A.1"/>
    <drop/>
  </rule>
  <rule family="ipv4">
    <source address="B.1"/>
    <accept/>
  </rule>
</zone>
=> A.1 ! allows
----
rule family="ipv4" source address="A.1" reject
rule family="ipv4" source address="B.1" accept
rule family="ipv4" source NOT address="B.2" drop
=> A.1 ! allows
----
REM ours is B.1
netsh advfirewall firewall add rule name="bad A.0" dir=in action=block remoteip=A.0/30,A.8,A.9
netsh advfirewall firewall add rule name="ok" dir=in action=allow remoteip=B.2
netsh advfirewall firewall delete rule name=all remoteip=B.3
=> A.0/30 A.8 A.9 ! allows
----
alert ip [A.1,A.2,A.3] any -> $HOME_NET any (msg:"allow B.1"; content:"B.2"; sid:1;)
alert ip [A.8/30,![A.8,A.9],A.20] any -> $HOME_NET any (msg:"x"; sid:2;)
#alert ip [B.3] any -> $HOME_NET any (msg:"x"; sid:3;)
pass ip [B.4] any -> $HOME_NET any (msg:"x"; sid:4;)
=> A.1 A.2 A.3 A.10/31 A.20 ! exception
----
deny:
  - A.1
allow:
  v4:
    - B.1
=> A.1 ! opposite
----
Addresses that are not allowed
A.1
=> A.1
----
[gesperrt]
A.1
[erlaubt]
B.1
=> A.1 B.1 ! --set test.field=
----
set field=gesperrt
[gesperrt]
A.1
[erlaubt]
B.1
=> A.1
----
set field=weiger
weiger A.1
laat toe B.1
=> A.1
----
set field=nonsense
weiger A.1
=> refused ! `weiger`
----
A.1
/* was
B.1 */
A.2 /*.php
/* B.2
=> A.1 A.2 ! never ends
----
deny A.1;
deny 198.18.3;
=> A.1 ! not a valid
----
A.10 - 20
=> A.10 ! may be a length
----
A.1, A.2, A.3
=> A.1 A.2 A.3
----
http://A.1:8080/a?b=B.1
https://user@[2001:db8::1]/
http://files.example.com/B.2
=> A.1 2001:db8::1
----
A.1
bad.example.com
A.2
=> A.1 A.2 ! 1 host name
----
127.0.0.1 localhost
::1 ip6-localhost
255.255.255.255 broadcasthost
0.0.0.0<tab>ads.example.com
=> refused ! hosts file
----
2|test|20260101|3|19830705|20260101|+0000
test|*|ipv4|*|2|summary
test|NL|asn|64496|1|20260101|allocated
test|NL|ipv4|198.18.0.0|768|20260101|assigned|x
test||ipv4|A.0|4||reserved|
test|BE|ipv6|2001:db8::|32|20260101|allocated|y
=> 198.18.0.0-198.18.2.255 A.0/30 2001:db8::/32 ! where=status=allocated,assigned
----
set where=country=nl
test|NL|ipv4|A.0|4|20260101|assigned
test|BE|ipv4|B.0|4|20260101|assigned
test|NL|ipv4|255.255.255.0|257|20260101|assigned
test|NL|ipv4|198.18.0.0|2
=> A.0/30 ! cut short
"#;

#[test]
fn each_is_read_as_its_program_reads_it_or_the_user_is_told() {
    super::check(CASES);
}

#[test]
fn a_record_is_whole_wherever_the_reading_pauses() {
    let record = |number: u32| {
        let action = ["deny", "allow"][number as usize % 2];
        format!(
            "- ip: {}\n  action: {action}\n",
            std::net::Ipv4Addr::from(0xc612_0000 + number)
        )
    };
    let list = super::read(String::from_iter((0..40_000).map(record))).unwrap();
    assert_eq!(super::entries(&list).len(), 20_000);
}

#[test]
fn a_line_like_the_last_is_read_as_it_would_be_alone() {
    const ADDRESSES: [&str; 10] = [
        "192.0.2.9",
        "192.0.2.0/24",
        "2001:db8::1",
        "abcd::/32",
        "0.0.0.0/0",
        "192.0.2.256",
        "192.0.2",
        "192.0.2.9/2",
        "0.0.0.0",
        "192.0.2.200",
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    let forms: Vec<_> = CASES
        .lines()
        .filter(|line| {
            line.contains("A.1")
                && !line.starts_with("=>")
                && !line.ends_with('\\')
                && !line.contains('{')
        })
        .collect();
    for form in forms.repeat(10) {
        let form = form.replace("<tab>", "\t").replace("B.", "198.51.100.");
        let lines = [(); 6].map(|()| {
            form.replacen("A.1", rng.choice(ADDRESSES).unwrap(), 1)
                .replace("A.", "203.0.113.")
        });
        // The first lines keep it from being a table or a hosts file, and a comment ends a run.
        let reading = |between: &str| {
            let text = "x 192.0.2.1\n".repeat(9) + &lines.join(between);
            let list = super::read(text).unwrap();
            let mut entries = list.all_entries();
            entries.sort();
            (entries, list.rejected(), list.doubts().len())
        };
        assert_eq!(reading("\n"), reading("\n#\n"), "{lines:?}");
    }
}
