//! Our tc filter on what an interface sends, for kernels that have no tcx.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::netlink::{Netlink, attribute};

// From linux/pkt_sched.h and linux/pkt_cls.h.
const CLSACT: u32 = 0xffff_fff1;
const CLSACT_HANDLE: u32 = 0xffff_0000;
const EGRESS: u32 = 0xffff_fff3;
const BPF_FD: u16 = 6;
const BPF_NAME: u16 = 7;
const BPF_FLAGS: u16 = 8;
const DIRECT_ACTION: u32 = 1;

/// These two tell the filter from any other, so a later process can replace or remove it.
const PRIORITY: u32 = 11;
const HANDLE: u32 = 0xb100;

/// Sends a `tcmsg` with attributes.
fn send(
    kind: u16,
    flags: libc::c_int,
    message: [u32; 5],
    attributes: &[Vec<u8>],
) -> io::Result<()> {
    let body = [bytemuck::bytes_of(&message), &attributes.concat()].concat();
    Netlink::to_routing()?.request(kind, flags | libc::NLM_F_ACK, &body, |_| {})
}

fn filter_on(index: u32) -> [u32; 5] {
    let all_protocols = (libc::ETH_P_ALL as u16).to_be();
    [
        0,
        index,
        HANDLE,
        EGRESS,
        PRIORITY << 16 | u32::from(all_protocols),
    ]
}

/// Adds the filter, or swaps its program in one step.
pub(crate) fn set_filter(index: u32, program: BorrowedFd<'_>) -> io::Result<()> {
    // This also refuses an `ingress` qdisc in that place, which would run the filter on what comes in.
    let qdisc = [0, index, CLSACT_HANDLE, CLSACT, 0];
    send(
        libc::RTM_NEWQDISC,
        libc::NLM_F_CREATE,
        qdisc,
        &[attribute(libc::TCA_KIND, b"clsact\0")],
    )?;
    let options = [
        attribute(BPF_FD, &program.as_raw_fd().to_ne_bytes()),
        attribute(BPF_NAME, b"bloomgate\0"),
        attribute(BPF_FLAGS, &DIRECT_ACTION.to_ne_bytes()),
    ];
    let attributes = [
        attribute(libc::TCA_KIND, b"bpf\0"),
        attribute(libc::TCA_OPTIONS, &options.concat()),
    ];
    send(
        libc::RTM_NEWTFILTER,
        libc::NLM_F_CREATE,
        filter_on(index),
        &attributes,
    )
}

/// It is no error if there is none.
pub(crate) fn remove_filter(index: u32) {
    let _ = send(
        libc::RTM_DELTFILTER,
        0,
        filter_on(index),
        &[attribute(libc::TCA_KIND, b"bpf\0")],
    );
}
