//! One client of each kind, at rest on a primary that is about to be lost.

use rig::frontend::{call, parse, sync};
use rig::{Client, Database, Rig, eventually, eventually_eq};

use super::{LOCK, TRY_LOCK, already_ended, holder, listener, port, wait_until_unlinked};

pub struct Cast {
    /// These have something on the server.
    doomed: Vec<(&'static str, Client)>,
    /// These have nothing there.
    writer: Client,
    rival: Client,
    sleeper: Client,
}

impl Cast {
    /// Let a standby catch up afterwards.
    pub fn gather(rig: &Rig, primary: &Database) -> Cast {
        primary.run("drop table if exists audit; create table audit (who text)");
        let [mut writer, rival, mut sleeper] = [(); 3].map(|()| rig.client());
        writer.sync(&[parse("write", "insert into audit values ('writer') returning inet_server_port()")]).ok();
        sleeper.run("set work_mem = '7MB'");
        sleeper.run("select pg_advisory_lock(8)");
        sleeper.run("select pg_advisory_unlock(8)");

        let mut doomed = vec![("the holder", holder(rig)), ("the listener", listener(rig))];
        for (who, sql) in [
            ("the holder of a transaction lock", "begin; select pg_advisory_xact_lock(9)"),
            ("the client in a transaction", "begin; insert into audit values ('uncommitted')"),
            ("the owner of a temporary table", "create temp table scratch ()"),
        ] {
            let mut client = rig.client();
            client.run(sql);
            doomed.push((who, client));
        }
        let (mut waiter, mut runner) = (rig.client(), rig.client());
        waiter.start(LOCK);
        runner.start("begin; insert into audit values ('runner'); commit; select pg_sleep(600)");
        eventually("a call waits", || primary.locks().iter().any(|lock| lock.key == "7" && !lock.granted));
        eventually_eq("the unanswered write", "1", || primary.value("select count(*) from audit"));
        doomed.extend([("the waiter", waiter), ("the client whose write has no answer", runner)]);
        wait_until_unlinked(rig, &sleeper);
        Cast { doomed, writer, rival, sleeper }
    }

    /// Sends a write and a call for the holder's lock. The old server must be out of use.
    pub fn ask(&mut self) {
        self.writer.send(&[call("write", &[]), sync()]);
        self.rival.start(TRY_LOCK);
    }

    /// Checks what `ask` led to, and gives the SQLSTATEs of the FATALs.
    #[track_caller]
    pub fn assert_moved_to(mut self, rig: &Rig, new: &Database) -> Vec<String> {
        assert_eq!(self.rival.reply().value(), "t");
        let codes = self.doomed.into_iter().map(|(who, client)| already_ended(client, who).code).collect();
        let pid = self.rival.pid();
        assert!(new.locks().iter().any(|lock| lock.key == "7" && lock.pid == pid), "{:?}", new.locks());
        assert_eq!(self.rival.value("select pg_advisory_unlock(7)"), "t");

        assert_eq!(self.writer.reply().value(), port(new).to_string());
        assert_eq!(new.run("select who from audit order by 1"), [["runner"], ["writer"]]);
        assert_eq!(self.sleeper.value("show work_mem"), "7MB");

        let mut listener = listener(rig);
        new.run("notify news, 'moved'");
        listener.read_until(b"A");
        assert_eq!(listener.notifications, [("news".into(), "moved".into())]);
        codes
    }
}
