// What a tab keeps through a reload.

export function remembered(name, initial) {
  let value = JSON.parse(sessionStorage.getItem(name)) ?? initial;
  return {
    get value() {
      return value;
    },
    set value(given) {
      value = given;
      sessionStorage.setItem(name, JSON.stringify(given));
    },
  };
}
