use std::hash::Hasher;

#[test]
fn the_cookies_hash_is_the_standard_librarys_siphash() {
    let mut random = fastrand::Rng::with_seed(1);
    for count in 0..40 {
        let key = [random.u64(..), random.u64(..)];
        let words: Vec<_> = (0..count).map(|_| random.u64(..)).collect();
        #[expect(deprecated, reason = "no other name stands for SipHash-2-4")]
        let mut reference = std::hash::SipHasher::new_with_keys(key[0], key[1]);
        words.iter().for_each(|word| reference.write(&word.to_le_bytes()));
        assert_eq!(pathwarden_model::siphash(key, &words), reference.finish());
    }
}
