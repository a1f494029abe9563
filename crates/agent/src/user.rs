//! `--user`: who a command runs as, by the root's own /etc/passwd and /etc/group.

use std::fs;
use std::io;

use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

#[derive(Debug, thiserror::Error)]
#[error("cannot run as {0:?}: the guest's /etc/{1} has no such name; give a number instead")]
pub struct Unknown(String, &'static str);

#[derive(Debug, PartialEq, Eq)]
pub struct User {
    pub uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    pub home: String,
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

/// The highest stands for no id.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

impl User {
    /// Takes `USER[:GROUP]`, each a name or a number.
    pub fn find(wanted: &str) -> Result<Self, Unknown> {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::find_in(wanted, &read("/etc/passwd"), &read("/etc/group"))
    }

    fn find_in(wanted: &str, passwd: &str, groups: &str) -> Result<Self, Unknown> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let listed = rows(passwd).find_map(|row| match row[..] {
            [name, _, uid, gid, _, home, ..] if name == user || uid == user => {
                Some((name, number(uid)?, number(gid)?, home))
            }
            _ => None,
        });
        let (name, uid, own_gid, home) = listed
            .or_else(|| Some(("", number(user)?, 0, "/")))
            .ok_or_else(|| Unknown(user.into(), "passwd"))?;

        let groups = rows(groups).filter_map(|row| match row[..] {
            [name, _, gid, members] => Some((name, number(gid)?, members)),
            _ => None,
        });
        let (gid, others) = if group.is_empty() {
            let is_member =
                |members: &str| !name.is_empty() && members.split(',').any(|it| it == name);
            let joined = groups.filter(|(_, _, members)| is_member(members));
            (own_gid, joined.map(|(_, gid, _)| gid).collect())
        } else {
            let mut named = groups.filter(|(name, ..)| *name == group);
            let gid = number(group).or_else(|| Some(named.next()?.1));
            (
                gid.ok_or_else(|| Unknown(group.into(), "group"))?,
                Vec::new(),
            )
        };
        Ok(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: [gid].into_iter().chain(others).map(Gid::from_raw).collect(),
            home: home.into(),
        })
    }

    /// Between fork and exec, where there is one thread.
    pub fn assume(&self) -> io::Result<()> {
        // Or it could not open /dev/stdout. /dev/null stays root's.
        for stream in [
            rustix::stdio::stdin(),
            rustix::stdio::stdout(),
            rustix::stdio::stderr(),
        ] {
            let kind = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
            if kind.is_fifo() || rustix::termios::isatty(stream) {
                rustix::fs::fchown(stream, Some(self.uid), None)?;
            }
        }
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(wanted: &str) -> String {
        let passwd = "# comment\nroot:x:0:0::/root:/bin/sh\napp:x:1000:100::/home/app:/bin/sh\n";
        let groups = "root:x:0:\nusers:x:100:\naudio:x:29:other,app\nvideo:x:44:apple\n";
        match User::find_in(wanted, passwd, groups) {
            Ok(user) => {
                let groups: Vec<_> = user.groups.iter().map(|gid| gid.as_raw()).collect();
                let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
                format!("{uid} {gid} {groups:?} {}", user.home)
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn users_and_groups_go_by_name_or_number() {
        for (wanted, expected) in [
            ("app", "1000 100 [100, 29] /home/app"),
            ("1000", "1000 100 [100, 29] /home/app"),
            ("app:video", "1000 44 [44] /home/app"),
            ("7", "7 0 [0] /"),
            ("7:8", "7 8 [8] /"),
            ("absent", "/etc/passwd has no such name"),
            ("4294967295", "/etc/passwd has no such name"),
            ("app:absent", "/etc/group has no such name"),
        ] {
            assert!(
                find(wanted).contains(expected),
                "{wanted}: {}",
                find(wanted)
            );
        }
    }
}
