//! Addresses as numbers, and ranges of them.

use std::fmt;
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};

use super::keys::{mix, scramble_wide};

/// An address of one family: `u32` for IPv4, `u128` for IPv6.
pub(crate) trait Address:
    Copy
    + Ord
    + Hash
    + Default
    + fmt::Debug
    + Into<u128>
    + std::ops::BitAnd<Output = Self>
    + bytemuck::Pod
    + Send
    + Sync
    + 'static
{
    const BITS: u32;
    const MAX: Self;

    /// The address whose top `len` bits are set, for a length above zero.
    fn mask(len: u8) -> Self;
    /// The top 32 bits.
    fn head(self) -> u32;
    /// The address after this one, wrapping round.
    fn next(self) -> Self;
    /// The address before this one, wrapping round.
    fn previous(self) -> Self;
    fn ip(self) -> IpAddr;
    /// The addresses from this one to `last`.
    fn through(self, last: Self) -> IpRange;
    fn mixed(self, key: u64) -> u64;
    /// 32 bits that stand for the address: itself for IPv4, and a keyed hash for IPv6.
    fn fingerprint(self, key: u64) -> u32;
    /// How many whole steps of two to the power `shift` it lies above `base`, up to `max`.
    fn steps_above(self, base: Self, shift: u32, max: u32) -> u32;

    /// The top `bits` bits, for 1 to 32.
    #[inline(always)]
    fn top(self, bits: u32) -> usize {
        (self.head() >> (32 - bits)) as usize
    }
}

impl Address for u32 {
    const BITS: u32 = 32;
    const MAX: Self = u32::MAX;

    fn mask(len: u8) -> Self {
        Self::MAX << (Self::BITS - u32::from(len))
    }

    #[inline(always)]
    fn head(self) -> u32 {
        self
    }
    fn next(self) -> Self {
        self.wrapping_add(1)
    }
    fn previous(self) -> Self {
        self.wrapping_sub(1)
    }
    fn ip(self) -> IpAddr {
        Ipv4Addr::from_bits(self).into()
    }
    fn through(self, last: Self) -> IpRange {
        IpRange::V4(self, last)
    }
    #[inline(always)]
    fn mixed(self, key: u64) -> u64 {
        mix(self.into(), key)
    }
    #[inline(always)]
    fn fingerprint(self, _: u64) -> u32 {
        self
    }
    #[inline(always)]
    fn steps_above(self, base: Self, shift: u32, max: u32) -> u32 {
        (self.saturating_sub(base) >> shift).min(max)
    }
}

impl Address for u128 {
    const BITS: u32 = 128;
    const MAX: Self = u128::MAX;

    fn mask(len: u8) -> Self {
        Self::MAX << (Self::BITS - u32::from(len))
    }

    #[inline(always)]
    fn head(self) -> u32 {
        (self >> 96) as u32
    }
    fn next(self) -> Self {
        self.wrapping_add(1)
    }
    fn previous(self) -> Self {
        self.wrapping_sub(1)
    }
    fn ip(self) -> IpAddr {
        Ipv6Addr::from_bits(self).into()
    }
    fn through(self, last: Self) -> IpRange {
        IpRange::V6(self, last)
    }
    #[inline(always)]
    fn mixed(self, key: u64) -> u64 {
        mix(self as u64, mix((self >> 64) as u64, key))
    }
    #[inline(always)]
    fn fingerprint(self, key: u64) -> u32 {
        let high = scramble_wide((self >> 64) as u64 ^ key);
        (scramble_wide(high ^ self as u64) >> 32) as u32
    }
    #[inline(always)]
    fn steps_above(self, base: Self, shift: u32, max: u32) -> u32 {
        (self.saturating_sub(base) >> shift).min(max.into()) as u32
    }
}

/// The addresses from a first to a last, both included. It prints as a host, a prefix or `A-B`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum IpRange {
    V4(u32, u32),
    V6(u128, u128),
}

impl IpRange {
    pub fn first(self) -> IpAddr {
        match self {
            Self::V4(first, _) => first.ip(),
            Self::V6(first, _) => first.ip(),
        }
    }

    pub fn last(self) -> IpAddr {
        match self {
            Self::V4(_, last) => last.ip(),
            Self::V6(_, last) => last.ip(),
        }
    }

    /// `None` when the families differ or the ends are reversed.
    pub fn between(first: IpAddr, last: IpAddr) -> Option<Self> {
        match (first, last) {
            (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => {
                Some(Self::V4(first.into(), last.into()))
            }
            (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => {
                Some(Self::V6(first.into(), last.into()))
            }
            _ => None,
        }
    }

    /// The prefix of `len` bits that holds `address`, or just that if it has no more.
    pub fn around(address: IpAddr, len: u8) -> Self {
        IpNet::new(address, len).map_or(address.into(), Self::from)
    }

    #[inline]
    pub fn contains(self, address: IpAddr) -> bool {
        match (self, address) {
            (Self::V4(first, last), IpAddr::V4(address)) => {
                (first..=last).contains(&address.to_bits())
            }
            (Self::V6(first, last), IpAddr::V6(address)) => {
                (first..=last).contains(&address.to_bits())
            }
            _ => false,
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first() <= other.last() && other.first() <= self.last()
    }

    /// The address, when the range holds just one.
    pub fn host(self) -> Option<IpAddr> {
        (self.first() == self.last()).then(|| self.first())
    }

    /// The prefix length, when the range is exactly one prefix.
    pub fn prefix_len(self) -> Option<u32> {
        let (first, last, bits) = match self {
            Self::V4(first, last) => (first.into(), last.into(), 32),
            Self::V6(first, last) => (first, last, 128),
        };
        let spare = first ^ last;
        (spare & spare.wrapping_add(1) == 0 && first & spare == 0)
            .then(|| bits - spare.count_ones())
    }

    /// The fewest prefixes that hold exactly these addresses.
    pub fn prefixes(self) -> ipnet::IpSubnets {
        match self {
            Self::V4(first, last) => Ipv4Subnets::new(first.into(), last.into(), 0).into(),
            Self::V6(first, last) => Ipv6Subnets::new(first.into(), last.into(), 0).into(),
        }
    }

    /// The IPv4 range for one that lies wholly in `::ffff:0:0/96`; any other is unchanged.
    pub fn unmapped(self) -> Self {
        match self {
            Self::V6(first, last) if first >> 32 == 0xffff && last >> 32 == 0xffff => {
                Self::V4(first as u32, last as u32)
            }
            other => other,
        }
    }
}

impl From<IpAddr> for IpRange {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::V4(address.into(), address.into()),
            IpAddr::V6(address) => Self::V6(address.into(), address.into()),
        }
    }
}

impl From<IpNet> for IpRange {
    fn from(net: IpNet) -> Self {
        match net {
            IpNet::V4(net) => Self::V4(net.network().into(), net.broadcast().into()),
            IpNet::V6(net) => Self::V6(net.network().into(), net.broadcast().into()),
        }
    }
}

impl fmt::Display for IpRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.host(), self.prefix_len()) {
            (Some(host), _) => write!(f, "{host}"),
            (None, Some(len)) => write!(f, "{}/{len}", self.first()),
            (None, None) => write!(f, "{}-{}", self.first(), self.last()),
        }
    }
}

impl serde::Serialize for IpRange {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
