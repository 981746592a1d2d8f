//! This host's gateways and resolvers.

use std::net::{IpAddr, Ipv6Addr};

use super::{from_words, read_text, rows};

pub(crate) fn gateways() -> Vec<IpAddr> {
    gateways_in(
        &read_text("/proc/net/route"),
        &read_text("/proc/net/ipv6_route"),
    )
}

pub(crate) fn resolvers() -> Vec<IpAddr> {
    ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"]
        .into_iter()
        .flat_map(|path| resolvers_in(&read_text(path)))
        .collect()
}

fn gateways_in(v4_routes: &str, v6_routes: &str) -> Vec<IpAddr> {
    let v6_gateway = |row: Vec<&str>| u128::from_str_radix(row.get(4)?, 16).ok();
    let v6 = rows(v6_routes)
        .filter_map(v6_gateway)
        .map(|bits| Ipv6Addr::from_bits(bits).into());
    rows(v4_routes)
        .filter_map(|row| from_words(row.get(2)?))
        .chain(v6)
        .collect()
}

fn resolvers_in(resolv_conf: &str) -> Vec<IpAddr> {
    rows(resolv_conf)
        .filter(|row| row.first() == Some(&"nameserver"))
        .filter_map(|row| row.get(1)?.split('%').next()?.parse().ok())
        .collect()
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    fn texts(addresses: impl IntoIterator<Item = IpAddr>) -> Vec<String> {
        addresses
            .into_iter()
            .map(|address| address.to_string())
            .collect()
    }

    #[test]
    fn gateways_and_resolvers_are_read_in_both_families() {
        let v4 = "Iface\tDestination\tGateway \tFlags\neth0\t00000000\t010200C0\t0003\n";
        let v6 = format!(
            "{0} 00 {0} 00 fe800000000000000000000000000001 00000400\n",
            "0".repeat(32)
        );
        assert_eq!(texts(gateways_in(v4, &v6)), ["192.0.2.1", "fe80::1"]);
        let conf = "# nameserver 192.0.2.9\nnameserver 192.0.2.53\nnameserver fe80::53%eth0\n";
        assert_eq!(texts(resolvers_in(conf)), ["192.0.2.53", "fe80::53"]);
    }
}
