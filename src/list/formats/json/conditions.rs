//! What the values of an object say of the finds around them: whether they meet `where`, and whether
//! they speak against the list.

/// What some values say of the addresses and of the names around them. The two differ once an
/// object with names has taken its own values for those.
#[derive(Clone, Copy, Default)]
pub(super) struct Conditions {
    pub addresses: Findings,
    pub names: Findings,
}

impl Conditions {
    /// Returns the conditions that still apply to the finds further out, after a value that has
    /// this many addresses and names.
    pub fn outside(self, [addresses, names]: [usize; 2]) -> Self {
        let none = Findings::default();
        Self {
            addresses: if addresses == 0 { self.addresses } else { none },
            names: if addresses + names == 0 {
                self.names
            } else {
                none
            },
        }
    }
}

impl std::ops::BitOrAssign for Conditions {
    fn bitor_assign(&mut self, other: Self) {
        self.addresses |= other.addresses;
        self.names |= other.names;
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Findings {
    /// A bit for each `where` whose field has been seen, and for each that holds.
    pub seen: u8,
    pub met: u8,
    /// True if some value is a verb, such as `allow` or `benign`, that contradicts the list's
    /// action.
    pub is_opposed: bool,
}

impl std::ops::BitOrAssign for Findings {
    fn bitor_assign(&mut self, other: Self) {
        self.seen |= other.seen;
        self.met |= other.met;
        self.is_opposed |= other.is_opposed;
    }
}
