//! The ports on which this host serves, which a mitigation must not close.

use std::path::PathBuf;

use crossbeam_channel::Sender;

use super::sessions::{entries, socket_inodes};
use super::sockets::{Sockets, under_way};
use super::{read_text, rows};

use crate::base::address::IpRange;
use crate::pipeline::LiveHost;

pub(crate) fn live_host(flooding_sources: Sender<Vec<IpRange>>) -> LiveHost {
    LiveHost {
        flooding_sources,
        under_way,
    }
}
