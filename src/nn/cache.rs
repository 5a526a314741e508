//! The keys and values of earlier steps of decoding.

use crate::autograd::ops::parts::write_part;
use crate::error::ensure;
use crate::{Result, Tensor, axis};

/// The room that a cache starts with. It doubles whenever that runs out.
const MIN_CAPACITY: usize = 64;

/// The keys and the values `[…, heads, length, E]` that one attention layer has seen so far.
///
/// Appending copies only what is new, as long as the tensors that it last gave have been dropped. Those never
/// change, and a clone goes its own way.
///
/// ```
/// use anydnn::autograd::{AttentionOptions, Rng};
/// use anydnn::nn::{Causal, KvCache};
///
/// let (rng, mut cache) = (Rng::new(0), KvCache::new());
/// for tokens in [5, 1, 1] {
///     let x = rng.normal([1, 4, tokens, 16])?;
///     let (keys, values) = cache.append(&x, &x)?;
///     x.scaled_dot_product_attention(&keys, &values, &AttentionOptions::new().causal(Causal::LowerRight))?;
/// }
/// assert_eq!(cache.len(), 7);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    /// The keys and the values, each with room for more.
    stores: Option<[Tensor; 2]>,
    len: usize,
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> KvCache {
        KvCache::default()
    }

    /// The number of positions that it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The keys and the values of all its positions, unless it is empty. Cross-attention appends once, and then
    /// reads them here.
    pub fn get(&self) -> Result<Option<(Tensor, Tensor)>> {
        let held = |store: &Tensor| store.slice(axis(-2), ..self.len);
        let stores = self.stores.as_ref().filter(|_| !self.is_empty());
        stores.map(|[keys, values]| Ok((held(keys)?, held(values)?))).transpose()
    }

    /// Forgets all positions from `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Keeps these items of the batch, in this order, as a beam search does.
    pub fn select(&mut self, items: &Tensor) -> Result<()> {
        if let Some([keys, values]) = &self.stores {
            self.stores = Some([keys.index_select(0, items)?, values.index_select(0, items)?]);
        }
        Ok(())
    }

    /// Adds the next positions, and gives the keys and the values of them all, with no axis names.
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        self.grow([&keys.without_names(), &values.without_names()])
            .map_err(|error| error.during("append"))
    }

    fn grow(&mut self, news: [&Tensor; 2]) -> Result<(Tensor, Tensor)> {
        let [keys, values] = news.map(Tensor::dims);
        let along = news[0].checked_axis(axis(-2), "append")?;
        let fits = values.len() == keys.len() && keys[..=along] == values[..=along];
        ensure!(fits, ShapeMismatch, "values", "a row for each of the keys {keys:?}", "{values:?}");
        if self.is_empty() {
            self.stores = Some(news.map(Tensor::clone));
            self.len = keys[along];
            return Ok((news[0].clone(), news[1].clone()));
        }
        let stores = self.stores.as_mut().expect("it has positions");
        for (store, new) in stores.iter().zip(news) {
            let [held, given] = [store.desc(), new.desc()];
            let fits = held.rank() == given.rank()
                && held.dtype() == given.dtype()
                && (0..held.rank())
                    .all(|axis| axis == along || held.dims()[axis] == given.dims()[axis]);
            ensure!(
                fits,
                ShapeMismatch,
                "keys and values",
                "more rows like those of {held}",
                "{given}"
            );
        }
        for (store, new) in stores.iter_mut().zip(news) {
            extend(store, self.len, new, along)?;
        }
        self.len += keys[along];
        Ok((stores[0].slice(along, ..self.len)?, stores[1].slice(along, ..self.len)?))
    }
}

/// Puts `new` after the first `len` positions of `store`.
fn extend(store: &mut Tensor, len: usize, new: &Tensor, along: usize) -> Result<()> {
    if store.requires_grad() || new.requires_grad() {
        *store = Tensor::concat([&store.slice(along, ..len)?, new], along)?;
        return Ok(());
    }
    let needed = len + new.dims()[along];
    let mut start = vec![0; new.rank()];
    let is_writable = !store.desc().is_blocked() && !store.desc().overlaps();
    if store.dims()[along] < needed || !is_writable || store.exclusive().is_none() {
        let mut dims = new.dims().to_vec();
        dims[along] = needed.next_power_of_two().max(MIN_CAPACITY);
        let mut larger = Tensor::repeated_zero(&dims, new.dtype())?.to_layout("abx")?;
        write_part(
            larger.exclusive().expect("it was just made"),
            &start,
            &store.slice(along, ..len)?,
        )?;
        *store = larger;
    }
    start[along] = len;
    write_part(store.exclusive().expect("it was copied if it was shared"), &start, new)
}
