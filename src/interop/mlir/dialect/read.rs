//! The `goal` dialect to GOAL text, so that one front end checks ranges, types and claims for both.

use goalc_base::{Error, Result};
use goalc_schedule::ir::{MAX_BUFFERS, MAX_RANKS};
use hashbrown::HashMap;

use super::VERSION;
use crate::interop::mlir::syntax::{File, Operation, Rule, Tree, operations, tokens};

/// Joins multiply dependencies, and every rank has every buffer. No file within the limit on bytes spells out so many.
const MAX_IMPLIED: usize = 1 << 22;

/// The operations that a token stands for: each one's number, and whether it need only have started.
type Awaited = Vec<(usize, bool)>;

enum Value {
    Buffer(String),
    Region(String),
    Token(Awaited),
}

struct Buffer {
    name: String,
    role: String,
    element: String,
    row_shape: Vec<u64>,
    lengths: HashMap<u32, i128>,
}

/// An operation, with the file that its errors point into.
#[derive(Clone, Copy)]
struct Read<'a> {
    file: &'a File<'a>,
    operation: Operation<'a>,
}

impl<'a> Read<'a> {
    fn error(self, cause: &str) -> Error {
        self.file.error(self.operation.name, format!("cannot read `{}`: {cause}", self.operation.name))
    }

    /// Adds to the count of dependencies, and refuses to pass their limit.
    fn count(self, awaited: &mut usize, more: usize) -> Result<()> {
        *awaited += more;
        match *awaited <= MAX_IMPLIED {
            true => Ok(()),
            false => Err(self.error(&format!("tokens stand for at most {MAX_IMPLIED} dependencies"))),
        }
    }

    fn attribute(self, key: &str) -> Result<&'a Tree<'a>> {
        self.operation
            .attribute(key)
            .and_then(<[_]>::first)
            .ok_or_else(|| self.error(&format!("it needs the attribute `{key}`")))
    }

    fn integer(self, key: &str) -> Result<i128> {
        self.attribute(key)?.text.parse().map_err(|_| self.error(&format!("`{key}` must be an integer")))
    }

    fn name(self, key: &str) -> Result<String> {
        self.word(self.attribute(key)?)
    }

    /// Only a name may pass into GOAL text, where anything else could be more statements.
    fn word(self, tree: &Tree) -> Result<String> {
        let text = tree.unquoted();
        let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && text.starts_with(|first: char| !first.is_ascii_digit());
        if is_name {
            Ok(text.to_owned())
        } else {
            Err(self.file.error(tree.text, format!("{} is not a name", tree.text)))
        }
    }

    /// Names, integers and lists of integers.
    fn arguments(self, list: &Tree) -> Result<Vec<String>> {
        let argument = |tree: &Tree| match tree.rule {
            Rule::square => Ok(format!("[{}]", self.arguments(tree)?.join(", "))),
            // The magnitude of the least integer is no literal in GOAL.
            Rule::number if tree.text.parse() == Ok(i64::MIN) => Ok(format!("{} - 1", i64::MIN + 1)),
            // MLIR prints the bits of a floating-point number that it cannot print exactly.
            Rule::number => {
                match tree.text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
                    Some(bits) => Ok(format!("{:?}", f64::from_bits(bits))),
                    None if tree.text.contains('.') => {
                        let value: f64 = tree.text.parse().map_err(|_| self.error("an argument is no number"))?;
                        Ok(format!("{value:?}"))
                    }
                    None => Ok(tree.text.to_owned()),
                }
            }
            _ => self.word(tree),
        };
        list.children.iter().filter(|tree| !matches!(tree.rule, Rule::sign | Rule::word)).map(argument).collect()
    }

    /// The items of an attribute that is a list, or none if it is absent.
    fn items(self, key: &str) -> Result<Vec<String>> {
        if self.operation.attribute(key).is_some() { self.arguments(self.attribute(key)?) } else { Ok(Vec::new()) }
    }

    fn naturals(self, key: &str) -> Result<Vec<u64>> {
        let natural = |item: String| item.parse().map_err(|_| self.error(&format!("`{key}` must be a list of counts")));
        self.items(key)?.into_iter().map(natural).collect()
    }

    /// A `goal.strided` region. A list takes its offsets from an axis that has all up to the largest.
    fn strided(self, buffer: &str) -> Result<String> {
        let (sizes, strides, lists) = (self.naturals("sizes")?, self.naturals("strides")?, self.items("lists")?);
        if sizes.is_empty() || lists.len() != sizes.len() {
            return Err(self.error("`sizes`, `strides` and `lists` must each have an item for every axis"));
        }
        let axis = |(size, list): (&u64, &String)| match list.as_str() {
            "[]" => (size.to_string(), "..".to_owned()),
            list => (format!("max({list}) + 1"), list.to_owned()),
        };
        let (counts, subscripts): (Vec<_>, Vec<_>) = sizes.iter().zip(&lists).map(axis).unzip();
        let (counts, subscripts, offset) = (counts.join(", "), subscripts.join(", "), self.integer("offset")?);
        let (start, end) = (self.integer("start")?, self.integer("end")?);
        Ok(format!("flat(strided({buffer}, {offset}, [{counts}], {strides:?})[{subscripts}])[{start}..{end}]"))
    }

    /// ` cpu 1`, for each of the keys that it has.
    fn options(self, keys: &[&str]) -> Result<String> {
        let given = keys.iter().filter(|key| self.operation.attribute(key).is_some());
        given.map(|key| Ok(format!(" {key} {}", self.integer(key)?))).collect()
    }
}

/// The GOAL text of the schedule in a file.
pub fn read<'a>(file: &'a File<'a>) -> Result<String> {
    let (mut stated, mut implied, mut claims, mut ranks) = (None, 0, String::new(), String::new());
    let (mut buffers, mut awaited) = (Vec::new(), 0);
    for operation in file.operations() {
        let read = Read { file, operation };
        match operation.name {
            "goal.schedule" if !(1..=VERSION).contains(&read.integer("version")?) => {
                let found = read.integer("version")?;
                return Err(
                    read.error(&format!("its version is {found}, and this goalc reads versions 1 to {VERSION}"))
                );
            }
            "goal.schedule" => {
                let count = u32::try_from(read.integer("ranks")?).ok().filter(|count| (1..=MAX_RANKS).contains(count));
                stated = Some(count.ok_or_else(|| read.error(&format!("a schedule has 1 to {MAX_RANKS} ranks")))?);
            }
            "goal.implements" => {
                let arguments = read.arguments(read.attribute("arguments")?)?;
                claims += &format!("implements {}({})\n", read.name("collective")?, arguments.join(", "));
            }
            "func.func" => {
                let name = read.attribute("sym_name").ok().or(tokens(operation.rest, Rule::symbol).first().copied());
                let rank = name
                    .and_then(|name| name.unquoted().strip_prefix("rank")?.parse().ok())
                    .filter(|&rank| rank < MAX_RANKS);
                let rank: u32 =
                    rank.ok_or_else(|| read.error("a schedule's functions are `@rank0`, `@rank1` and so on"))?;
                let mut body = Body {
                    rank,
                    buffers: &mut buffers,
                    awaited: &mut awaited,
                    values: HashMap::new(),
                    text: String::new(),
                };
                operations(operation.region().unwrap_or_default())
                    .enumerate()
                    .try_for_each(|(number, inner)| body.read(Read { file, operation: inner }, number))?;
                ranks += &format!("rank {rank} {{\n{}}}\n", body.text);
                implied = implied.max(rank + 1);
            }
            _ => return Err(read.error("it is not part of a schedule")),
        }
    }
    let count = stated.unwrap_or(implied);
    let name = &file.source.name;
    if count == 0 {
        return Err(Error::rejected(format!("{name} defines no schedule")));
    } else if count as usize * buffers.len() > MAX_IMPLIED {
        return Err(Error::rejected(format!("{name} is past the limit of {MAX_IMPLIED} buffers over all ranks")));
    }
    let declare = |Buffer { name, role, element, row_shape, lengths }: &Buffer| {
        let rows = |rank| lengths.get(&rank).map_or(0, |length| length / row_length(row_shape));
        let rows: Vec<i128> = (0..count).map(rows).collect();
        let first =
            if rows.iter().all(|&count| count == rows[0]) { rows[0].to_string() } else { format!("{rows:?}[rank]") };
        let others = String::from_iter(row_shape.iter().map(|extent| format!(", {extent}")));
        format!("{role} {name}: {element}[{first}{others}]\n")
    };
    Ok(format!("num_ranks {count}\n{}{claims}{ranks}", String::from_iter(buffers.iter().map(declare))))
}

fn row_length(row_shape: &[u64]) -> i128 {
    row_shape.iter().copied().fold(1, u64::saturating_mul).into()
}

/// The function of one rank, while it is read.
struct Body<'a, 'b> {
    rank: u32,
    buffers: &'b mut Vec<Buffer>,
    /// The dependencies that the file's tokens have stood for so far.
    awaited: &'b mut usize,
    values: HashMap<&'a str, Value>,
    text: String,
}

impl<'a> Body<'a, '_> {
    fn read(&mut self, read: Read<'a>, number: usize) -> Result<()> {
        let (mut buffers, mut regions, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for name in read.operation.operands() {
            match self.values.get(name).ok_or_else(|| read.file.error(name, format!("`{name}` is not defined yet")))? {
                Value::Buffer(buffer) => buffers.push(buffer.clone()),
                Value::Region(region) => regions.push(region.clone()),
                Value::Token(awaited) => {
                    read.count(self.awaited, awaited.len())?;
                    after.push(awaited.clone());
                }
            }
        }
        let value = match (read.operation.name, &buffers[..], &regions[..], &after[..]) {
            ("return" | "func.return", [], [], []) => return Ok(()),
            ("goal.buffer", [], [], []) => Value::Buffer(self.buffer(read)?),
            ("goal.region", [buffer], [], []) => {
                Value::Region(format!("{buffer}[{}..{}]", read.integer("start")?, read.integer("end")?))
            }
            ("goal.strided", [buffer], [], []) => Value::Region(read.strided(buffer)?),
            ("goal.ensure", [], [region, source], []) => {
                self.text += &format!("  ensure {region} == {source} of {}\n", read.integer("owner")?);
                return Ok(());
            }
            ("goal.join", [], [], _) => Value::Token(distinct(&after)),
            ("goal.started", [], [], [awaited]) => {
                Value::Token(awaited.iter().map(|&(other, _)| (other, true)).collect())
            }
            ("goal.requires", [], [], [waiting, awaited]) => {
                read.count(self.awaited, waiting.len() * awaited.len())?;
                waiting.iter().for_each(|&(waiting, _)| self.order(waiting, awaited));
                return Ok(());
            }
            _ => {
                let action = action(read, &regions, buffers.is_empty())? + &read.options(&["cpu", "nic"])?;
                self.text += &format!("  _op{number}: {action}\n");
                self.order(number, &distinct(&after));
                Value::Token(vec![(number, false)])
            }
        };
        self.values.extend(read.operation.results().first().map(|group| (group.0, value)));
        Ok(())
    }

    fn order(&mut self, waiting: usize, awaited: &Awaited) {
        for &(other, started) in awaited {
            self.text += &format!("  _op{waiting} {} _op{other}\n", if started { "irequires" } else { "requires" });
        }
    }

    /// Declares a buffer, and returns all of it as a region with one axis.
    fn buffer(&mut self, read: Read) -> Result<String> {
        let row_shape = read.naturals("row_shape")?;
        if read.integer("length")?.checked_rem(row_length(&row_shape)) != Some(0) {
            return Err(read.error("its length is no whole number of rows"));
        }
        let (name, role, element) = (read.name("name")?, read.name("role")?, read.name("element")?);
        let place = self.buffers.iter().position(|known| known.name == name).unwrap_or_else(|| {
            self.buffers.push(Buffer {
                name: name.clone(),
                role: role.clone(),
                element: element.clone(),
                row_shape: row_shape.clone(),
                lengths: HashMap::new(),
            });
            self.buffers.len() - 1
        });
        if place == MAX_BUFFERS {
            return Err(read.error(&format!("a schedule may have {MAX_BUFFERS} buffers")));
        }
        let known = &mut self.buffers[place];
        if (&known.role, &known.element, &known.row_shape) != (&role, &element, &row_shape)
            || known.lengths.insert(self.rank, read.integer("length")?).is_some()
        {
            return Err(read.error(&format!(
                "`{name}` is declared twice, or with another role, element or shape on another rank"
            )));
        }
        Ok(if row_shape.is_empty() { name } else { format!("flat({name})") })
    }
}

fn distinct(tokens: &[Awaited]) -> Awaited {
    let mut all = tokens.concat();
    all.sort_unstable();
    all.dedup();
    all
}

/// An operation as a GOAL statement, without its label and options.
fn action(read: Read, regions: &[String], without_buffers: bool) -> Result<String> {
    let message = |verb: &str, what: &str| -> Result<String> {
        let way = if verb == "send" { "to" } else { "from" };
        Ok(format!("{verb} {what} {way} {} tag {}", read.integer("peer")?, read.integer("tag")?))
    };
    let misfit = || read.error("it is not an operation of the goal dialect, or its operands do not fit");
    match (read.operation.name.strip_prefix("goal.").filter(|_| without_buffers).ok_or_else(misfit)?, regions) {
        (verb @ ("send" | "recv"), []) => message(verb, &format!("{}b", read.integer("bytes")?)),
        ("send_data", [data]) => message("send", data),
        ("recv_data", [data]) => message("recv", data),
        ("calc", []) => Ok(format!("calc {}", read.integer("cost")?)),
        ("copy", [from, to]) => Ok(format!("copy {from} to {to}")),
        ("reduce", [left, right, into]) => Ok(format!("reduce {} {left}, {right} into {into}", read.name("op")?)),
        ("exec", _) => {
            let mut arguments = read.arguments(read.attribute("arguments")?)?;
            let is_access = |(_, text): &(usize, &mut String)| ["in", "out", "inout"].contains(&text.as_str());
            let accesses: Vec<_> = arguments.iter_mut().enumerate().filter(is_access).collect();
            if accesses.len() != regions.len() {
                return Err(misfit());
            }
            let shapes = read.items("shapes")?;
            for ((position, access), region) in accesses.into_iter().zip(regions) {
                *access = match shapes.get(position).filter(|shape| *shape != "[]") {
                    Some(shape) => format!("{access} reshape({region}, {shape})"),
                    None => format!("{access} {region}"),
                };
            }
            Ok(format!("exec {}({}){}", read.name("kernel")?, arguments.join(", "), read.options(&["cost"])?))
        }
        _ => Err(misfit()),
    }
}
