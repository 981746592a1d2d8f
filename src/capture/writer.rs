//! Writes frames as pcap or pcapng, with nanosecond times.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use pcap_file::pcap::{PcapHeader, PcapTsResolution, PcapWriter, RawPcapPacket};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::{PcapNgWriter, RawBlock};
use pcap_file::{DataLink, Endianness};

use super::Frame;
use super::pcap::{self, Pcap};
use crate::Result;
use crate::base::decompress::decompressed;
use crate::base::error::{Context, bail};
use crate::packet::LinkType;

/// libpcap's largest. It refuses longer packets, whatever a header says.
const SNAP_LEN: u32 = 262_144;

pub(crate) enum CaptureWriter<W: Write> {
    Pcap(PcapWriter<W>, LinkType),
    /// With the link type of each interface so far, and room to build a block in.
    Pcapng(PcapNgWriter<W>, Vec<LinkType>, Vec<u8>),
}

impl<W: Write> CaptureWriter<W> {
    /// Writes pcap for a single link type, and pcapng when there may be several.
    pub fn new(output: W, link: Option<LinkType>) -> Result<Self> {
        let endianness = Endianness::Little;
        Ok(match link {
            Some(link) => {
                let header = PcapHeader {
                    snaplen: SNAP_LEN,
                    datalink: data_link(link),
                    ts_resolution: PcapTsResolution::NanoSecond,
                    endianness,
                    ..Default::default()
                };
                Self::Pcap(
                    PcapWriter::with_header(output, header).at("writing the header")?,
                    link,
                )
            }
            None => Self::Pcapng(
                PcapNgWriter::with_endianness(output, endianness).at("writing the header")?,
                Vec::new(),
                Vec::new(),
            ),
        })
    }

    /// Raw blocks keep a frame unchanged even where its lengths contradict each other. A frame
    /// without a time that the format can hold gets time zero.
    pub fn write(&mut self, frame: &Frame<'_>) -> Result<()> {
        let captured = frame.data.len() as u32;
        if let Self::Pcapng(writer, links, _) = self
            && !links.contains(&frame.link)
        {
            let options = vec![InterfaceDescriptionOption::IfTsResol(
                InterfaceTsResolution::NANO,
            )];
            writer
                .write_pcapng_block(InterfaceDescriptionBlock {
                    linktype: data_link(frame.link),
                    snaplen: SNAP_LEN,
                    options,
                })
                .at("writing an interface")?;
            links.push(frame.link);
        }
        match self {
            Self::Pcap(_, link) if *link != frame.link => {
                bail!("the link type changes, which pcap can't hold; end the name in .pcapng")
            }
            Self::Pcap(writer, _) => {
                let (ts_sec, ts_frac) = (
                    frame.time.seconds().try_into().unwrap_or(0),
                    frame.time.subsec_nanos(),
                );
                writer
                    .write_raw_packet(&RawPcapPacket {
                        ts_sec,
                        ts_frac,
                        incl_len: captured,
                        orig_len: frame.wire_len,
                        data: frame.data.into(),
                    })
                    .at("writing a packet")?;
            }
            Self::Pcapng(writer, links, body) => {
                const ENHANCED_PACKET: u32 = 6;
                let interface = links.iter().take_while(|&&link| link != frame.link).count() as u32;
                let time = frame.time.nanos().unwrap_or(0);
                body.clear();
                body.extend(
                    [
                        interface,
                        (time >> 32) as u32,
                        time as u32,
                        captured,
                        frame.wire_len,
                    ]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
                );
                body.extend(frame.data);
                body.resize(body.len().next_multiple_of(4), 0);
                let len = body.len() as u32 + 12;
                writer
                    .write_raw_block(&RawBlock {
                        type_: ENHANCED_PACKET,
                        initial_len: len,
                        body: body.as_slice().into(),
                        trailer_len: len,
                    })
                    .at("writing a packet")?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        match self {
            Self::Pcap(writer, _) => writer.flush().at("writing a packet"),
            Self::Pcapng(writer, ..) => writer.get_mut().flush().at("writing a packet"),
        }
    }

    /// Flushes, and gives a pcapng file without packets the interface that libpcap insists on.
    pub fn finish(&mut self) -> Result<()> {
        if let Self::Pcapng(writer, links, _) = self
            && links.is_empty()
        {
            writer
                .write_pcapng_block(InterfaceDescriptionBlock {
                    linktype: DataLink::ETHERNET,
                    snaplen: SNAP_LEN,
                    options: Vec::new(),
                })
                .at("writing an interface")?;
        }
        self.flush()
    }
}

/// The link type of a regular file in the classic format, which has just one.
pub(crate) fn single_link_type(path: &Path) -> Option<LinkType> {
    let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    let mut header = [0; pcap::HEADER_LEN];
    decompressed(file).ok()?.read_exact(&mut header).ok()?;
    Pcap::new(&header).ok().map(|pcap| pcap.link)
}

fn data_link(link: LinkType) -> DataLink {
    u32::from(link.0).into()
}
