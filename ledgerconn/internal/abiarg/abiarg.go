// Package abiarg turns Go values into a contract's arguments, and names the one that does not fit.
package abiarg

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
)

// Pack encodes the values. Any Go integer fits any integer type that can hold
// its value, which go-ethereum alone does not check: it cuts a big.Int to size.
func Pack(inputs abi.Arguments, values []any) ([]byte, error) {
	if len(values) != len(inputs) {
		return nil, fmt.Errorf("takes %d arguments, and was given %d", len(inputs), len(values))
	}
	fitted := make([]any, len(values))
	for i, input := range inputs {
		v, err := fit(input.Type, reflect.ValueOf(values[i]))
		if err != nil {
			return nil, fmt.Errorf("argument %d (%s): %w", i+1, strings.TrimSpace(input.Type.String()+" "+input.Name), err)
		}
		fitted[i] = v.Interface()
	}
	return inputs.Pack(fitted...)
}

// fit converts v to the Go type that go-ethereum wants for t.
func fit(t abi.Type, v reflect.Value) (reflect.Value, error) {
	for v.Kind() == reflect.Interface || v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	if !v.IsValid() {
		return v, fmt.Errorf("want %s, got nil", t)
	}
	want := t.GetType()
	sequence := v.Kind() == reflect.Slice || v.Kind() == reflect.Array
	binary := sequence && v.Type().Elem().Kind() == reflect.Uint8
	switch {
	case t.T == abi.IntTy || t.T == abi.UintTy:
		if n := integer(v); n != nil {
			return fitInteger(t, n)
		}
	case t.T == abi.AddressTy && v.Kind() == reflect.String:
		return fitAddress(v.String())
	case t.T == abi.BoolTy, t.T == abi.StringTy, t.T == abi.AddressTy:
		if v.Kind() == want.Kind() && v.CanConvert(want) {
			return v.Convert(want), nil
		}
	case t.T == abi.BytesTy || t.T == abi.FixedBytesTy || t.T == abi.FunctionTy:
		if binary {
			return fitSequence(want, v, func(b reflect.Value) (reflect.Value, error) { return b.Convert(want.Elem()), nil })
		}
	case t.T == abi.SliceTy || t.T == abi.ArrayTy:
		if sequence {
			return fitSequence(want, v, func(item reflect.Value) (reflect.Value, error) { return fit(*t.Elem, item) })
		}
	case t.T == abi.TupleTy && v.Kind() == reflect.Struct:
		return fitTuple(t, v)
	}
	return v, fmt.Errorf("want %s, got %s", t, v.Type())
}

func integer(v reflect.Value) *big.Int {
	switch n := v.Interface().(type) {
	case big.Int:
		return &n
	case uint256.Int:
		return n.ToBig()
	}
	switch {
	case v.CanInt():
		return big.NewInt(v.Int())
	case v.CanUint():
		return new(big.Int).SetUint64(v.Uint())
	}
	return nil
}

func fitInteger(t abi.Type, n *big.Int) (reflect.Value, error) {
	fits := n.Sign() >= 0 && n.BitLen() <= t.Size
	if t.T == abi.IntTy {
		fits = n.Sign() >= 0 && n.BitLen() < t.Size || n.Sign() < 0 && new(big.Int).Not(n).BitLen() < t.Size
	}
	out := reflect.New(t.GetType()).Elem()
	switch {
	case !fits:
		return out, fmt.Errorf("%.80s does not fit in %s", n.String(), t)
	case out.CanInt():
		out.SetInt(n.Int64())
	case out.CanUint():
		out.SetUint(n.Uint64())
	default:
		out.Set(reflect.ValueOf(n))
	}
	return out, nil
}

func fitAddress(s string) (reflect.Value, error) {
	address := common.HexToAddress(s)
	digits := s[max(len(s)-2*common.AddressLength, 0):]
	switch {
	case !common.IsHexAddress(s):
		return reflect.Value{}, errors.New("want address, got a string that is not one")
	case digits != strings.ToLower(digits) && digits != strings.ToUpper(digits) && digits != address.Hex()[2:]:
		return reflect.Value{}, fmt.Errorf("the address %s fails its checksum", s)
	}
	return reflect.ValueOf(address), nil
}

func fitSequence(want reflect.Type, v reflect.Value, fitItem func(reflect.Value) (reflect.Value, error)) (reflect.Value, error) {
	if want == reflect.TypeFor[[]byte]() && v.Type() == want {
		return v, nil
	}
	out := reflect.New(want).Elem()
	if want.Kind() == reflect.Slice {
		out = reflect.MakeSlice(want, v.Len(), v.Len())
	}
	if out.Len() != v.Len() {
		return out, fmt.Errorf("want a length of %d, got %d", out.Len(), v.Len())
	}
	for i := range v.Len() {
		item, err := fitItem(v.Index(i))
		if err != nil {
			return out, fmt.Errorf("item %d: %w", i, err)
		}
		out.Index(i).Set(item)
	}
	return out, nil
}

// fitTuple matches a struct's fields by their abi tags, or else by their names.
func fitTuple(t abi.Type, v reflect.Value) (reflect.Value, error) {
	out := reflect.New(t.GetType()).Elem()
	for i, name := range t.TupleRawNames {
		var given reflect.Value
		for field, value := range v.Fields() {
			if tag := field.Tag.Get("abi"); field.IsExported() && (tag == name || tag == "" && strings.EqualFold(field.Name, abi.ToCamelCase(name))) {
				given = value
			}
		}
		if !given.IsValid() {
			return out, fmt.Errorf("%s has no field %s", v.Type(), abi.ToCamelCase(name))
		}
		member, err := fit(*t.TupleElems[i], given)
		if err != nil {
			return out, fmt.Errorf("field %s: %w", name, err)
		}
		out.Field(i).Set(member)
	}
	return out, nil
}

// Unpack decodes a function's results into what out points to.
func Unpack(outputs abi.Arguments, data []byte, out any) (err error) {
	values, err := outputs.Unpack(data)
	if err != nil {
		return fmt.Errorf("its result does not match its ABI: %w", err)
	}
	defer func() {
		if recover() != nil || err != nil { // go-ethereum panics on some types that do not fit
			wanted := make([]string, len(outputs))
			for i, output := range outputs {
				wanted[i] = strings.TrimSpace(abi.ToCamelCase(output.Name) + " " + output.Type.GetType().String())
			}
			err = fmt.Errorf("its result is (%s), which does not fit in %T", strings.Join(wanted, ", "), out)
		}
	}()
	into := reflect.ValueOf(out).Elem()
	switch {
	case len(values) > 1:
		return outputs.Copy(out, values)
	case into.Type() == reflect.TypeFor[big.Int]():
		into.Set(reflect.ValueOf(values[0]).Elem())
	default:
		// Copy would put a lone result into the first field of a struct.
		into.Set(reflect.ValueOf(abi.ConvertType(values[0], reflect.New(into.Type()).Interface())).Elem())
	}
	return nil
}

// UnpackLog decodes an event's arguments into the struct that out points to. Topics leaves out the event's own.
func UnpackLog(inputs abi.Arguments, topics []common.Hash, data []byte, out any) error {
	indexed := slices.DeleteFunc(slices.Clone(inputs), func(a abi.Argument) bool { return !a.Indexed })
	for i, argument := range indexed {
		if argument.Type.T == abi.TupleTy { // which go-ethereum refuses, although its topic is a hash like that of a string
			indexed[i].Type = abi.Type{T: abi.StringTy}
		}
	}
	values := map[string]any{}
	if err := cmp.Or(abi.ParseTopicsIntoMap(values, indexed, topics), inputs.UnpackIntoMap(values, data)); err != nil {
		return fmt.Errorf("it does not match its ABI: %w", err)
	}
	into := reflect.ValueOf(out).Elem()
	for _, input := range inputs {
		name, value := abi.ToCamelCase(input.Name), values[input.Name]
		if into.Kind() != reflect.Struct || !setField(into.FieldByName(name), value) {
			return fmt.Errorf("%s needs a field %s %T", into.Type(), name, value)
		}
	}
	return nil
}

func setField(field reflect.Value, value any) (ok bool) {
	defer func() { ok = recover() == nil }() // go-ethereum and reflect panic on what does not fit
	field.Set(reflect.ValueOf(abi.ConvertType(value, reflect.New(field.Type()).Interface())).Elem())
	return true
}
