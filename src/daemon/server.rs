//! Answers connections, each on its own thread, so that a stalled client holds nothing up.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Weak};
use std::time::Duration;

use socket2::Socket;

use super::Service;
use crate::Result;

/// One more closes the oldest.
const MAX_CLIENTS: usize = 64;
/// For each read and write.
const TIMEOUT: Duration = Duration::from_secs(10);

impl Service {
    pub(super) fn serve(
        self: &Arc<Self>,
        name: &'static str,
        listener: Socket,
        answer: fn(&Self, &Socket) -> io::Result<()>,
    ) -> Result<()> {
        self.spawn(name, move |service| {
            let mut clients = VecDeque::<Weak<Socket>>::new();
            while !service.run.ending.is_stopping() {
                let Ok((client, _)) = listener.accept() else {
                    // Out of descriptors, most likely, until some client leaves.
                    service.pause(super::TICK);
                    continue;
                };
                clients.retain(|client| client.strong_count() > 0);
                for oldest in clients
                    .drain(..clients.len().saturating_sub(MAX_CLIENTS - 1))
                    .filter_map(|client| client.upgrade())
                {
                    let _ = oldest.shutdown(Shutdown::Both);
                }
                let client = Arc::new(client);
                clients.push_back(Arc::downgrade(&client));
                // Whatever goes wrong with one client shows at its end, as a closed connection.
                let _ = service.spawn(name, move |service| {
                    let _ = client
                        .set_read_timeout(Some(TIMEOUT))
                        .and(client.set_write_timeout(Some(TIMEOUT)))
                        .and_then(|()| answer(service, &client));
                    Ok(())
                });
            }
            Ok(())
        })
    }
}
