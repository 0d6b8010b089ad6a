//! The rows of a request, from JSON or from Arrow, as the columns that a model reads.

use std::collections::HashMap;
use std::panic::catch_unwind;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::{DataType, SchemaRef};
use serde::Deserialize;

use super::json::{self, Member, Object, Objects};
use super::options::{MAX_NESTING, MAX_ROWS, MAX_VALUES};
use super::reply::Refusal;
use crate::data::{Candidates, Column, Supply, Value};
use crate::error::{Error, Result, invalid};

/// The columns that a model reads.
pub struct Columns {
    pub names: Vec<String>,
    places: HashMap<String, usize>,
    /// For the name of a struct, the places of its fields.
    within: HashMap<String, Vec<usize>>,
}

impl Columns {
    pub fn new(names: Vec<String>) -> Self {
        let mut within: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, name) in names.iter().enumerate() {
            for (dot, _) in name.match_indices('.').take(MAX_NESTING) {
                within.entry(name[..dot].to_owned()).or_default().push(place);
            }
        }
        Self { places: names.iter().cloned().zip(0..).collect(), within, names }
    }

    /// Hands `set` the place and the value of each member that is a column. Others are passed over.
    /// The fields of a struct are first set to None: they are missing, unless anything gives them.
    /// `first` is a guess at the first member's place.
    fn read<'a>(
        &self,
        members: &[Member<'a>],
        prefix: &str,
        first: usize,
        set: &mut impl FnMut(usize, Option<Value<'a>>),
    ) -> Result<()> {
        let mut next = first;
        for Member { name, raw } in members {
            let dotted = (!prefix.is_empty()).then(|| format!("{prefix}.{name}"));
            let name = dotted.as_deref().unwrap_or(name);
            // Members mostly come in the model's order.
            let guess = self.names.get(next).filter(|known| **known == name).map(|_| next);
            if let Some(place) = guess.or_else(|| self.places.get(name).copied()) {
                let value = json::value(raw).map_err(|problem| invalid!("column '{name}': {problem}"))?;
                set(place, Some(value));
                next = place + 1;
            } else if let Some(fields) = self.within.get(name) {
                if let Some(inner) = json::as_object(raw) {
                    fields.iter().for_each(|&place| set(place, None));
                    self.read(&inner.0, name, next, set)?;
                } else if raw.get() == "null" {
                    fields.iter().for_each(|&place| set(place, Some(Value::Missing)));
                }
            }
        }
        Ok(())
    }

    fn values<'a>(&self, object: &Object<'a>) -> Result<Vec<Option<Value<'a>>>> {
        let mut values = vec![None; self.names.len()];
        let mut set = |place: usize, value: Option<Value<'a>>| {
            values[place] = value.or(values[place].take()).or(Some(Value::Missing));
        };
        self.read(&object.0, "", 0, &mut set).map(|()| values)
    }

    fn absent(&self, place: usize, what: &str) -> Error {
        invalid!(
            "{what} no column '{}', nor has the context; pass null for a missing value. /model lists the columns",
            self.names[place]
        )
    }
}

/// One column of a request.
enum Given<'a> {
    Shared(Value<'a>),
    Own(Column),
}

pub struct Rows<'a> {
    columns: Vec<Given<'a>>,
    pub count: usize,
    /// Whether any cell holds several values, which crosses may multiply.
    pub has_lists: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<'a> {
    #[serde(borrow)]
    rows: Objects<'a>,
    #[serde(borrow)]
    context: Option<Object<'a>>,
}

fn check_size(rows: usize, context: &[Option<Value>]) -> std::result::Result<(), Refusal> {
    let size =
        |value: &Option<Value>| if let Some(Value::List(items)) = value { items.len().max(1) } else { 1 };
    if rows > MAX_ROWS {
        return Err(Refusal::too_large(format!("rows: there are {rows}, and the most is {MAX_ROWS}")));
    } else if rows * context.iter().map(size).sum::<usize>() > MAX_VALUES {
        return Err(too_many_values());
    }
    Ok(())
}

fn too_many_values() -> Refusal {
    Refusal::too_large(format!(
        "rows: with their context they hold more than {MAX_VALUES} values; send fewer"
    ))
}

fn is_list(value: &Value) -> bool {
    matches!(value, Value::List(_))
}

impl<'a> Rows<'a> {
    pub fn from_json(body: &'a [u8], columns: &Columns) -> std::result::Result<Self, Refusal> {
        let Body { rows, context } = json::parse(body)?;
        let mut context =
            columns.values(&context.unwrap_or_default()).map_err(|problem| invalid!("context: {problem}"))?;
        let count = rows.iter().len();
        check_size(count, &context)?;
        let first_name = rows.iter().next().and_then(<[_]>::first).map(|member| &*member.name);
        let first = first_name.and_then(|name| columns.places.get(name).copied()).unwrap_or(0);
        let mut has_lists = context.iter().flatten().any(is_list);
        // Empty for a column that no row has.
        let mut own: Vec<Vec<Option<Value>>> = vec![Vec::new(); context.len()];
        for (number, row) in rows.iter().enumerate() {
            let mut set = |place: usize, value: Option<Value<'a>>| {
                let Some(value) = value else {
                    context[place].get_or_insert(Value::Missing);
                    return;
                };
                has_lists |= is_list(&value);
                if count == 1 {
                    context[place] = Some(value);
                } else {
                    if own[place].is_empty() {
                        own[place].resize_with(count, || None);
                    }
                    own[place][number] = Some(value);
                }
            };
            columns
                .read(row, "", first, &mut set)
                .map_err(|problem| invalid!("rows[{number}]: {problem}"))?;
        }
        let given = |(place, (cells, shared)): (usize, (Vec<Option<Value<'a>>>, Option<Value<'a>>))| {
            let absent = |row: usize| columns.absent(place, &format!("rows[{row}] has"));
            match cells.len() {
                0 if count == 0 => Ok(Given::Shared(Value::Missing)),
                0 => shared.map(Given::Shared).ok_or_else(|| absent(0)),
                _ => {
                    let mut filled = Vec::with_capacity(count);
                    for (row, cell) in cells.iter().enumerate() {
                        filled.push(cell.as_ref().or(shared.as_ref()).ok_or_else(|| absent(row))?);
                    }
                    Column::of_values(&columns.names[place], &filled).map(Given::Own)
                }
            }
        };
        let columns = own.into_iter().zip(context).enumerate().map(given).collect::<Result<_>>()?;
        Ok(Self { columns, count, has_lists })
    }

    /// The context is JSON in the schema's metadata.
    pub fn from_arrow(stream: &'a Stream, columns: &Columns) -> std::result::Result<Self, Refusal> {
        let Stream { schema, batches } = stream;
        let context = schema.metadata().get("context").map_or(&b"{}"[..], |text| text.as_bytes());
        let context = json::parse(context).and_then(|object| columns.values(&object));
        let context = context.map_err(|problem| invalid!("context: {problem}"))?;
        let count = batches.iter().fold(0, |count: usize, batch| count.saturating_add(batch.num_rows()));
        check_size(count, &context)?;
        let mut size = 0;
        let mut given = Vec::new();
        for (place, (name, shared)) in columns.names.iter().zip(context).enumerate() {
            let chunks: Option<Vec<ArrayRef>> = batches.iter().map(|batch| column_of(batch, name)).collect();
            let Some(chunks) = chunks.filter(|chunks| !chunks.is_empty()) else {
                let shared = shared.or((count == 0).then_some(Value::Missing));
                given.push(Given::Shared(shared.ok_or_else(|| columns.absent(place, "the rows have"))?));
                continue;
            };
            size = chunks
                .iter()
                .fold(size, |size: usize, chunk| size.saturating_add(values_in(&chunk.to_data())));
            if size > MAX_VALUES {
                return Err(too_many_values());
            }
            given.push(Given::Own(Column::new(name, chunks[0].data_type().clone(), chunks, 0)));
        }
        Ok(Self { columns: given, count, has_lists: true })
    }

    pub fn candidates(&self) -> Candidates<'_> {
        let columns = self.columns.iter().map(|given| match given {
            Given::Shared(value) => Supply::Shared(value),
            Given::Own(column) => Supply::Own(column.clone()),
        });
        Candidates { columns: columns.collect(), rows: self.count }
    }
}

/// A body in Arrow's streaming format, validated.
pub struct Stream {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl Stream {
    pub fn decode(body: &[u8]) -> Result<Self> {
        let decode = || {
            let mut decoder = StreamDecoder::new();
            let mut rest = Buffer::from(body);
            let mut batches = Vec::new();
            while !rest.is_empty() && batches.len() <= MAX_ROWS {
                batches.extend(decoder.decode(&mut rest)?);
            }
            decoder.finish()?;
            Ok::<_, Error>(
                decoder.schema().filter(|_| rest.is_empty()).map(|schema| Self { schema, batches }),
            )
        };
        // Arrow's decoder panics on some damaged messages.
        let stream =
            catch_unwind(decode).unwrap_or(Ok(None)).map_err(|error| invalid!("the body: {error}"))?;
        stream.ok_or_else(|| invalid!("the body is no Arrow stream of up to {MAX_ROWS} batches"))
    }
}

/// A column, or a field of a struct by a name like `user.country`.
fn column_of(batch: &RecordBatch, name: &str) -> Option<ArrayRef> {
    fn field_of(array: &ArrayRef, name: &str) -> Option<ArrayRef> {
        let fields = array.as_struct_opt()?;
        let inner = find(name, &|name| fields.column_by_name(name))?;
        if inner.data_type() == &DataType::Null {
            return Some(inner);
        }
        let nulls = NullBuffer::union(fields.nulls(), inner.nulls());
        inner.to_data().into_builder().nulls(nulls).build().ok().map(make_array)
    }
    fn find<'a>(name: &str, by_name: &dyn Fn(&str) -> Option<&'a ArrayRef>) -> Option<ArrayRef> {
        let within = |(dot, _): (usize, &str)| field_of(by_name(&name[..dot])?, &name[dot + 1..]);
        by_name(name).cloned().or_else(|| name.match_indices('.').find_map(within))
    }
    find(name, &|name| batch.column_by_name(name))
}

/// What an array comes to once it is unpacked, which may be far more than its bytes. A long text counts as several.
fn values_in(data: &ArrayData) -> usize {
    const TEXT: usize = 64;
    let array = make_array(data.clone());
    let texts = if let Some(dictionary) =
        array.as_any_dictionary_opt().filter(|array| !array.values().is_empty())
    {
        let values = dictionary.values().to_data();
        let sizes = |key: usize| values.slice(key, 1).get_slice_memory_size().unwrap_or(0) / TEXT;
        if data.len() > MAX_VALUES { 0 } else { dictionary.normalized_keys().into_iter().map(sizes).sum() }
    } else if matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView) {
        data.buffer::<u128>(0).iter().map(|&view| view as u32 as usize / TEXT).sum()
    } else {
        0
    };
    data.child_data().iter().map(values_in).fold(data.len().saturating_add(texts), usize::saturating_add)
}
