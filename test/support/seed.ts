/** Fixed, so that a commit that passes once passes again. Set SPOOLGC_TEST_SEED to explore with another. */
export const seed = Number(process.env.SPOOLGC_TEST_SEED ?? 1);
