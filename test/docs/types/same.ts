/** Compiles only if the value has exactly the type `Wanted`. */
export declare function is<Wanted>(): <Found>(
  value: Found,
  ...mismatch: (<T>() => T extends Wanted ? 1 : 2) extends <T>() => T extends Found ? 1 : 2 ? [] : [never]
) => void;
