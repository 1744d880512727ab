//! Talking to the server. An account's budget is one hash:
//!
//! | Field | Value |
//! | --- | --- |
//! | `owner` | the policy and the account, as JSON |
//! | `epoch` | `RUN TIME`: the server's run id, and when it was first seen here |
//! | `host ID` | `VERSION TIME ROW`: the host's own number, when it was written, and its JSON |
//! | `freed ID LIMIT` | slots of that host that another has released |

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use redis::{Client, Connection, InfoDict, RedisResult, Script};
use serde_json::{Value, json};

use crate::shared::Owner;
use crate::{Error, ServerUrl};

const KEY_PREFIX: &str = "tickgate:1:";
const TIMEOUT: Duration = Duration::from_millis(700);

/// Only storage: each write is guarded by its version, so that a delayed one cannot undo a newer.
const EXCHANGE: &str = r"
local key, order, time = KEYS[1], cjson.decode(ARGV[1]), redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function first_word(field) return string.match(redis.call('HGET', key, field) or '', '^%S+') end

if first_word('epoch') ~= order.run then
  redis.call('HSET', key, 'epoch', string.format('%s %d', order.run, now), 'owner', order.owner)
end
for _, row in ipairs(order.write) do
  if (first_word(row[1]) or '') < row[2] then
    redis.call('HSET', key, row[1], string.format('%s %d %s', row[2], now - row[3], row[4]))
  end
end
for _, row in ipairs(order.forget) do
  if (first_word(row[1]) or row[2]) == row[2] then redis.call('HDEL', key, unpack(row[3])) end
end
for _, slots in ipairs(order.free) do redis.call('HINCRBY', key, slots[1], slots[2]) end

local fields = redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  if string.sub(fields[i], 1, #order.collect) == order.collect then redis.call('HDEL', key, fields[i]) end
end
return {now, fields}
";

/// What to change in the hash.
#[derive(Default)]
pub(super) struct Order {
    /// A host's id and version, the row's age, and its JSON.
    pub write: Vec<(String, u64, u64, String)>,
    /// A host's id and version, and the limits on which slots of it were freed.
    pub forget: Vec<(String, u64, Vec<String>)>,
    /// A host's id, a limit, and a number of slots.
    pub free: Vec<(String, String, u32)>,
}

/// The hash, at the server's time.
#[derive(Default)]
pub(super) struct Page {
    pub key: String,
    pub now: u64,
    pub owner: String,
    pub epoch: String,
    /// By host: the version, when it was written, and the JSON.
    pub rows: HashMap<String, (u64, u64, String)>,
    /// By host, and then by limit.
    pub freed: HashMap<String, HashMap<String, u32>>,
}

pub(super) struct Server {
    url: ServerUrl,
    client: Client,
    script: Script,
    /// With the server's run id.
    connection: Option<(Connection, String)>,
}

pub(super) fn key(owner: &Owner) -> String {
    format!("{KEY_PREFIX}{}", owner.stem())
}

impl ServerUrl {
    pub(super) fn fault(&self, cause: impl Display) -> Error {
        Error::Server { server: self.clone(), cause: cause.to_string() }
    }
}

impl Server {
    pub fn new(url: &ServerUrl) -> Result<Self, Error> {
        // If the program has chosen a provider, that one stays.
        #[allow(deprecated, reason = "the alternative needs a far larger C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // The library's own message could quote the URL.
        let form = "expected redis://[[user]:password@]host[:port][/db] or rediss://…, with any \
                    special characters in the password percent-encoded";
        let client = Client::open(url.reveal().trim()).map_err(|_| url.fault(form))?;
        Ok(Self { url: url.clone(), client, script: Script::new(EXCHANGE), connection: None })
    }

    /// Makes the changes and reads the hash, in one step. `own` slots that were freed are given
    /// once.
    pub fn exchange(
        &mut self,
        key: &str,
        owner: &Owner,
        own: &str,
        order: &Order,
    ) -> Result<Page, Error> {
        // Versions are compared as text, since Lua's numbers are too short for them.
        let write = order.write.iter().map(|(id, version, age, row)| {
            json!([format!("host {id}"), format!("{version:020}"), age, row])
        });
        let forget = order.forget.iter().map(|(id, version, limits)| {
            let fields = limits.iter().map(|limit| format!("freed {id} {limit}"));
            let fields: Vec<_> = fields.chain([format!("host {id}")]).collect();
            json!([format!("host {id}"), format!("{version:020}"), fields])
        });
        let free =
            order.free.iter().map(|(id, limit, n)| json!([format!("freed {id} {limit}"), n]));
        let mut order = json!({
            "owner": json!(owner.abridged()).to_string(),
            "write": Value::from_iter(write),
            "forget": Value::from_iter(forget),
            "free": Value::from_iter(free),
            "collect": format!("freed {own} "),
        });
        let script = self.script.clone();
        let (now, fields) = self.ask(|connection, run| {
            order["run"] = run.into();
            script.key(key).arg(order.to_string()).invoke(connection)
        })?;
        self.page(key.into(), now, fields)
    }

    /// Every account's hash. Looking changes nothing.
    pub fn pages(&mut self) -> Result<Vec<Page>, Error> {
        let found = self.ask(|connection, _| {
            let mut scan = redis::cmd("SCAN");
            scan.cursor_arg(0).arg("MATCH").arg(format!("{KEY_PREFIX}*")).arg("COUNT").arg(1000);
            let mut keys = scan.iter(connection)?.collect::<RedisResult<Vec<String>>>()?;
            keys.sort();
            keys.dedup();
            let read = |key: String| {
                let ((seconds, micros), fields): ((u64, u64), _) =
                    redis::pipe().atomic().cmd("TIME").hgetall(&key).query(connection)?;
                Ok((key, seconds * 1000 + micros / 1000, fields))
            };
            keys.into_iter().map(read).collect::<RedisResult<Vec<_>>>()
        })?;
        found.into_iter().map(|(key, now, fields)| self.page(key, now, fields)).collect()
    }

    fn page(&self, key: String, now: u64, fields: HashMap<String, String>) -> Result<Page, Error> {
        let mut page = Page { key, now, ..Page::default() };
        for (field, value) in fields {
            let mut read = || {
                match field.splitn(3, ' ').collect::<Vec<_>>()[..] {
                    ["owner"] => page.owner.clone_from(&value),
                    ["epoch"] => page.epoch.clone_from(&value),
                    ["host", id] => {
                        let [version, time, row] =
                            value.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
                        page.rows.insert(
                            id.into(),
                            (version.parse().ok()?, time.parse().ok()?, row.into()),
                        );
                    }
                    ["freed", id, limit] => {
                        page.freed
                            .entry(id.into())
                            .or_default()
                            .insert(limit.into(), value.parse().ok()?);
                    }
                    _ => return None,
                }
                Some(())
            };
            read().ok_or_else(|| self.url.fault(format!("field {field:?} is not tickgate's")))?;
        }
        Ok(page)
    }

    /// After any failure the connection is in doubt, and is made anew.
    fn ask<T>(
        &mut self,
        ask: impl FnOnce(&mut Connection, &str) -> RedisResult<T>,
    ) -> Result<T, Error> {
        let connect = || -> RedisResult<_> {
            let mut connection = self.client.get_connection_with_timeout(TIMEOUT)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            connection.set_write_timeout(Some(TIMEOUT))?;
            let info: InfoDict = redis::cmd("INFO").arg("server").query(&mut connection)?;
            let no_id = (redis::ErrorKind::UnexpectedReturnType, "INFO gives no run_id");
            Ok((connection, info.get("run_id").ok_or(no_id)?))
        };
        let asked = self.connection.take().map_or_else(connect, Ok).and_then(|(mut it, run)| {
            let answer = ask(&mut it, &run)?;
            self.connection = Some((it, run));
            Ok(answer)
        });
        asked.map_err(|cause| self.url.fault(cause))
    }
}
