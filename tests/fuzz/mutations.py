"""Small changes to bytes, to text and to JSON. Each function takes a `random.Random` and leaves its input as it is."""

import collections
import json
import re

NUMBERS = [0, 1, 2, 3, -1, 64, 1025, 10**6, 2**31 - 1, 2**31, 2**32, 10**15, 10**18 - 1, 2**62, 2**63 - 1, -(2**63)]
_LARGE = [2**63, 2**64 - 1, 2**64, 10**30, 10**400]
_WORDS = [b"", b" ", b"\n", b"\0", b"\x1e", b"\x1f", b"\xff", b"-", b"\\", b'"', b"%", "²".encode(), b"9" * 5000]
# json.dumps cannot write these, so each stands in for its text.
_UNSPELLED = {"<deep>": "[" * 5000 + "]" * 5000, "<long>": "9" * 5000, "<vast>": "1e999999", "<large>": "1e999990"}
_VALUES = [None, True, 0.5, 1e300, float("nan"), "", "x", "7", "\0", "\ud800", [], [[]], [0], {}, {"x": 1}, *_UNSPELLED]


def few(chance):
    """One round for each change."""
    return range(chance.choice([1, 1, 2, 4]))


def near(number, chance):
    return chance.choice([number + 1, number - 1, number * 2, number // 2, number * 1000, -number])


def of_bytes(data, chance, places):
    """`places` are those that mean something."""
    changed = bytearray(data)
    for _ in few(chance):
        place, how = chance.choice(places), chance.randrange(40)
        if how == 39:
            return bytes(changed[:place])
        if how < 30:
            changed[place] = chance.choice([0, 1, 2, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        else:
            width = chance.choice([4, 8])
            place -= place % width
            changed[place : place + width] = (chance.choice(NUMBERS) % 256**width).to_bytes(width, "little")
    return bytes(changed)


def used_places(data):
    return [place for place in range(8, len(data)) if any(data[place - 4 : place + 4])]


def of_text(text, chance):
    parts = re.findall(rb"\d+|[A-Za-z_][\w.-]*|.", text, re.DOTALL) or [b""]
    numbers = [place for place, part in enumerate(parts) if part.isdigit()]
    for _ in few(chance):
        place, how = chance.randrange(len(parts)), chance.randrange(8)
        if chance.randrange(40) == 39:
            return b"".join(parts[:place])
        if how < 4 and numbers:
            place = chance.choice(numbers)
            old = int(parts[place][:20]) if parts[place].isdigit() else 0
            parts[place] = b"%d" % (near(old, chance) if how < 2 else chance.choice(NUMBERS + _LARGE))
        elif how == 4:
            parts[place] = chance.choice(parts)
        elif how == 5:
            parts[place] = b"".join(parts[place : place + chance.randrange(1, 20)])[:200] * chance.choice([2, 100])
        else:
            parts[chance.choice([place, *numbers[:1]])] = chance.choice(_WORDS)
    return b"".join(parts)


def _slots(holder, role, found):
    """Each value's holder and key, by the keys that lead to it. So a rare field is chosen as often as a common one."""
    if isinstance(holder, dict):
        role = (*role, str(holder.get("cat")))
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        own = (*role, key if isinstance(holder, dict) or len(holder) < 8 else None)
        found[own].append((holder, key))
        if isinstance(value, dict | list):
            _slots(value, own, found)
    return found


def _other_value(value, chance):
    how = chance.randrange(4)
    if isinstance(value, int | float) and how:
        return near(value, chance) if how == 1 else chance.choice(NUMBERS + _LARGE)
    if isinstance(value, str) and how > 1:
        return of_text(value.encode(errors="replace"), chance).decode(errors="replace")
    if isinstance(value, list) and how > 1:
        return json.loads(json.dumps(chance.choice([value[::-1], value[1:], value * 2])))
    return json.loads(json.dumps(chance.choice(_VALUES)))


def of_json(text, chance, keys=None):
    """With `keys`, no other key's value is changed."""
    if chance.randrange(20) == 19:
        return of_text(text, chance)
    root = [json.loads(text)]
    roles = _slots(root, (), collections.defaultdict(list))
    roles = [slots for role, slots in roles.items() if not keys or keys & {*role[-2:]}]
    for _ in few(chance):
        slots = chance.choice(roles)
        holder, key = slot = chance.choice(slots)
        value = _other_value(holder.get(key) if isinstance(holder, dict) else holder[key], chance)
        removes = chance.randrange(6) == 5
        for holder, key in slots if chance.randrange(4) == 3 else [slot]:
            holder[key] = value
            if removes and isinstance(holder, dict):
                del holder[key]
    spelled = json.dumps(root[0])
    for name, meaning in _UNSPELLED.items():
        spelled = spelled.replace(f'"{name}"', meaning)
    return spelled.encode()


def of_cell(value, chance):
    """Of an SQLite table."""
    if isinstance(value, bytes):
        return of_text(value, chance)
    number = near(int(value or 0), chance) if chance.randrange(2) else chance.choice(NUMBERS)
    return number if abs(number) < 2**63 and chance.randrange(10) else None
