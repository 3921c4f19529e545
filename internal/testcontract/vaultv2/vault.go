// Code generated via abigen V2 - DO NOT EDIT.
// This file is a generated binding and any manual changes will be lost.

package vaultv2

import (
	"bytes"
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// Reference imports to suppress errors if they are not otherwise used.
var (
	_ = bytes.Equal
	_ = errors.New
	_ = big.NewInt
	_ = common.Big1
	_ = types.BloomLookup
	_ = abi.ConvertType
)

// VaultOrder is an auto generated low-level Go binding around an user-defined struct.
type VaultOrder struct {
	Owner  common.Address
	Amount uint64
	Tag    [32]byte
}

// VaultMetaData contains all meta data concerning the Vault contract.
var VaultMetaData = bind.MetaData{
	ABI: "[{\"inputs\":[{\"internalType\":\"string\",\"name\":\"name_\",\"type\":\"string\"},{\"internalType\":\"uint256\",\"name\":\"value_\",\"type\":\"uint256\"}],\"stateMutability\":\"nonpayable\",\"type\":\"constructor\"},{\"inputs\":[{\"internalType\":\"uint256\",\"name\":\"given\",\"type\":\"uint256\"},{\"internalType\":\"uint256\",\"name\":\"limit\",\"type\":\"uint256\"}],\"name\":\"TooLarge\",\"type\":\"error\"},{\"anonymous\":false,\"inputs\":[{\"indexed\":true,\"internalType\":\"address\",\"name\":\"by\",\"type\":\"address\"},{\"indexed\":false,\"internalType\":\"uint256\",\"name\":\"value\",\"type\":\"uint256\"}],\"name\":\"Stored\",\"type\":\"event\"},{\"inputs\":[],\"name\":\"deposit\",\"outputs\":[],\"stateMutability\":\"payable\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"address\",\"name\":\"\",\"type\":\"address\"}],\"name\":\"deposits\",\"outputs\":[{\"internalType\":\"uint256\",\"name\":\"\",\"type\":\"uint256\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"uint256\",\"name\":\"a\",\"type\":\"uint256\"},{\"internalType\":\"uint256\",\"name\":\"b\",\"type\":\"uint256\"}],\"name\":\"divide\",\"outputs\":[{\"internalType\":\"uint256\",\"name\":\"\",\"type\":\"uint256\"}],\"stateMutability\":\"pure\",\"type\":\"function\"},{\"inputs\":[],\"name\":\"name\",\"outputs\":[{\"internalType\":\"string\",\"name\":\"\",\"type\":\"string\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[],\"name\":\"owner\",\"outputs\":[{\"internalType\":\"address\",\"name\":\"\",\"type\":\"address\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"uint256\",\"name\":\"value_\",\"type\":\"uint256\"}],\"name\":\"store\",\"outputs\":[],\"stateMutability\":\"nonpayable\",\"type\":\"function\"},{\"inputs\":[{\"components\":[{\"internalType\":\"address\",\"name\":\"owner\",\"type\":\"address\"},{\"internalType\":\"uint64\",\"name\":\"amount\",\"type\":\"uint64\"},{\"internalType\":\"bytes32\",\"name\":\"tag\",\"type\":\"bytes32\"}],\"internalType\":\"structVault.Order[]\",\"name\":\"orders\",\"type\":\"tuple[]\"},{\"internalType\":\"int8\",\"name\":\"sign\",\"type\":\"int8\"}],\"name\":\"total\",\"outputs\":[{\"internalType\":\"int256\",\"name\":\"sum\",\"type\":\"int256\"},{\"internalType\":\"uint256\",\"name\":\"count\",\"type\":\"uint256\"}],\"stateMutability\":\"pure\",\"type\":\"function\"},{\"inputs\":[],\"name\":\"value\",\"outputs\":[{\"internalType\":\"uint256\",\"name\":\"\",\"type\":\"uint256\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"uint256\",\"name\":\"amount\",\"type\":\"uint256\"}],\"name\":\"withdraw\",\"outputs\":[],\"stateMutability\":\"nonpayable\",\"type\":\"function\"}]",
	ID:  "Vault",
	Bin: "0x60a060405234801561000f575f5ffd5b5060405161095538038061095583398101604081905261002e9161005b565b336080525f61003d838261019e565b506001555061025c565b634e487b7160e01b5f52604160045260245ffd5b5f5f6040838503121561006c575f5ffd5b82516001600160401b03811115610081575f5ffd5b8301601f81018513610091575f5ffd5b80516001600160401b038111156100aa576100aa610047565b604051601f8201601f19908116603f011681016001600160401b03811182821017156100d8576100d8610047565b6040528181528282016020018710156100ef575f5ffd5b8160208401602083015e5f60209282018301529401519395939450505050565b600181811c9082168061012357607f821691505b60208210810361014157634e487b7160e01b5f52602260045260245ffd5b50919050565b601f821115610199578282111561019957805f5260205f20601f840160051c602085101561017257505f5b90810190601f840160051c035f5b81811015610195575f83820155600101610180565b5050505b505050565b81516001600160401b038111156101b7576101b7610047565b6101cb816101c5845461010f565b84610147565b6020601f8211600181146101fd575f83156101e65750848201515b5f19600385901b1c1916600184901b178455610255565b5f84815260208120601f198516915b8281101561022c578785015182556020948501946001909201910161020c565b508482101561024957868401515f19600387901b60f8161c191681555b505060018360011b0184555b5050505050565b6080516106e16102745f395f61015a01526106e15ff3fe608060405260043610610084575f3560e01c80636057361d116100575780636057361d1461012a5780638da5cb5b14610149578063d0e30db014610194578063f88e9fbf1461019c578063fc7e286d146101bb575f5ffd5b806306fdde03146100885780632e1a7d4d146100b25780633385bf46146100d35780633fa4f24514610107575b5f5ffd5b348015610093575f5ffd5b5061009c6101e6565b6040516100a99190610469565b60405180910390f35b3480156100bd575f5ffd5b506100d16100cc36600461049e565b610271565b005b3480156100de575f5ffd5b506100f26100ed3660046104b5565b610356565b604080519283526020830191909152016100a9565b348015610112575f5ffd5b5061011c60015481565b6040519081526020016100a9565b348015610135575f5ffd5b506100d161014436600461049e565b6103c1565b348015610154575f5ffd5b5061017c7f000000000000000000000000000000000000000000000000000000000000000081565b6040516001600160a01b0390911681526020016100a9565b6100d1610430565b3480156101a7575f5ffd5b5061011c6101b636600461053c565b610455565b3480156101c6575f5ffd5b5061011c6101d536600461055c565b60026020525f908152604090205481565b5f80546101f290610589565b80601f016020809104026020016040519081016040528092919081815260200182805461021e90610589565b80156102695780601f1061024057610100808354040283529160200191610269565b820191905f5260205f20905b81548152906001019060200180831161024c57829003601f168201915b505050505081565b335f908152600260205260409020548111156102de5760405162461bcd60e51b815260206004820152602160248201527f72617465206c696d69743a206e6f7420666f756e6420696e206465706f7369746044820152607360f81b60648201526084015b60405180910390fd5b335f90815260026020526040812080548392906102fc9084906105d5565b90915550506040515f90339083908381818185875af1925050503d805f8114610340576040519150601f19603f3d011682016040523d82523d5f602084013e610345565b606091505b5050905080610352575f5ffd5b5050565b5f80805b848110156103b757835f0b868683818110610377576103776105e8565b905060600201602001602081019061038f91906105fc565b67ffffffffffffffff166103a39190610623565b6103ad9084610652565b925060010161035a565b5090949293505050565b633b9aca008111156103f35760405163677fd0e360e01b815260048101829052633b9aca0060248201526044016102d5565b600181905560405181815233907febfcf7c0a1b09f6499e519a8d8bb85ce33cd539ec6cbd964e116cd74943ead1a9060200160405180910390a250565b335f908152600260205260408120805434929061044e908490610679565b9091555050565b5f610460828461068c565b90505b92915050565b602081525f82518060208401528060208501604085015e5f604082850101526040601f19601f83011684010191505092915050565b5f602082840312156104ae575f5ffd5b5035919050565b5f5f5f604084860312156104c7575f5ffd5b833567ffffffffffffffff8111156104dd575f5ffd5b8401601f810186136104ed575f5ffd5b803567ffffffffffffffff811115610503575f5ffd5b866020606083028401011115610517575f5ffd5b6020918201945092508401355f81900b8114610531575f5ffd5b809150509250925092565b5f5f6040838503121561054d575f5ffd5b50508035926020909101359150565b5f6020828403121561056c575f5ffd5b81356001600160a01b0381168114610582575f5ffd5b9392505050565b600181811c9082168061059d57607f821691505b6020821081036105bb57634e487b7160e01b5f52602260045260245ffd5b50919050565b634e487b7160e01b5f52601160045260245ffd5b81810381811115610463576104636105c1565b634e487b7160e01b5f52603260045260245ffd5b5f6020828403121561060c575f5ffd5b813567ffffffffffffffff81168114610582575f5ffd5b8082025f8212600160ff1b8414161561063e5761063e6105c1565b8181058314821517610463576104636105c1565b8082018281125f831280158216821582161715610671576106716105c1565b505092915050565b80820180821115610463576104636105c1565b5f826106a657634e487b7160e01b5f52601260045260245ffd5b50049056fea26469706673582212202db865376ff2e82740b5f45e4e377715ca0b427d9505c584aacb774f58f7f2e064736f6c63430008270033",
}

// Vault is an auto generated Go binding around an Ethereum contract.
type Vault struct {
	abi abi.ABI
}

// GetABI returns the ABI associated with this contract binding.
func (c *Vault) GetABI() abi.ABI {
	return c.abi
}

// NewVault creates a new instance of Vault.
func NewVault() *Vault {
	parsed, err := VaultMetaData.ParseABI()
	if err != nil {
		panic(errors.New("invalid ABI: " + err.Error()))
	}
	return &Vault{abi: *parsed}
}

// Instance creates a wrapper for a deployed contract instance at the given address.
// Use this to create the instance object passed to abigen v2 library functions Call, Transact, etc.
func (c *Vault) Instance(backend bind.ContractBackend, addr common.Address) *bind.BoundContract {
	return bind.NewBoundContract(addr, c.abi, backend, backend, backend)
}

// PackConstructor is the Go binding used to pack the parameters required for
// contract deployment.
//
// Solidity: constructor(string name_, uint256 value_) returns()
func (vault *Vault) PackConstructor(name_ string, value_ *big.Int) []byte {
	enc, err := vault.abi.Pack("", name_, value_)
	if err != nil {
		panic(err)
	}
	return enc
}

// PackDeposit is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xd0e30db0.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function deposit() payable returns()
func (vault *Vault) PackDeposit() []byte {
	enc, err := vault.abi.Pack("deposit")
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackDeposit is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xd0e30db0.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function deposit() payable returns()
func (vault *Vault) TryPackDeposit() ([]byte, error) {
	return vault.abi.Pack("deposit")
}

// PackDeposits is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xfc7e286d.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function deposits(address ) view returns(uint256)
func (vault *Vault) PackDeposits(arg0 common.Address) []byte {
	enc, err := vault.abi.Pack("deposits", arg0)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackDeposits is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xfc7e286d.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function deposits(address ) view returns(uint256)
func (vault *Vault) TryPackDeposits(arg0 common.Address) ([]byte, error) {
	return vault.abi.Pack("deposits", arg0)
}

// UnpackDeposits is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0xfc7e286d.
//
// Solidity: function deposits(address ) view returns(uint256)
func (vault *Vault) UnpackDeposits(data []byte) (*big.Int, error) {
	out, err := vault.abi.Unpack("deposits", data)
	if err != nil {
		return new(big.Int), err
	}
	out0 := abi.ConvertType(out[0], new(big.Int)).(*big.Int)
	return out0, nil
}

// PackDivide is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xf88e9fbf.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function divide(uint256 a, uint256 b) pure returns(uint256)
func (vault *Vault) PackDivide(a *big.Int, b *big.Int) []byte {
	enc, err := vault.abi.Pack("divide", a, b)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackDivide is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xf88e9fbf.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function divide(uint256 a, uint256 b) pure returns(uint256)
func (vault *Vault) TryPackDivide(a *big.Int, b *big.Int) ([]byte, error) {
	return vault.abi.Pack("divide", a, b)
}

// UnpackDivide is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0xf88e9fbf.
//
// Solidity: function divide(uint256 a, uint256 b) pure returns(uint256)
func (vault *Vault) UnpackDivide(data []byte) (*big.Int, error) {
	out, err := vault.abi.Unpack("divide", data)
	if err != nil {
		return new(big.Int), err
	}
	out0 := abi.ConvertType(out[0], new(big.Int)).(*big.Int)
	return out0, nil
}

// PackName is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x06fdde03.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function name() view returns(string)
func (vault *Vault) PackName() []byte {
	enc, err := vault.abi.Pack("name")
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackName is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x06fdde03.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function name() view returns(string)
func (vault *Vault) TryPackName() ([]byte, error) {
	return vault.abi.Pack("name")
}

// UnpackName is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0x06fdde03.
//
// Solidity: function name() view returns(string)
func (vault *Vault) UnpackName(data []byte) (string, error) {
	out, err := vault.abi.Unpack("name", data)
	if err != nil {
		return *new(string), err
	}
	out0 := *abi.ConvertType(out[0], new(string)).(*string)
	return out0, nil
}

// PackOwner is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x8da5cb5b.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function owner() view returns(address)
func (vault *Vault) PackOwner() []byte {
	enc, err := vault.abi.Pack("owner")
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackOwner is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x8da5cb5b.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function owner() view returns(address)
func (vault *Vault) TryPackOwner() ([]byte, error) {
	return vault.abi.Pack("owner")
}

// UnpackOwner is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0x8da5cb5b.
//
// Solidity: function owner() view returns(address)
func (vault *Vault) UnpackOwner(data []byte) (common.Address, error) {
	out, err := vault.abi.Unpack("owner", data)
	if err != nil {
		return *new(common.Address), err
	}
	out0 := *abi.ConvertType(out[0], new(common.Address)).(*common.Address)
	return out0, nil
}

// PackStore is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x6057361d.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function store(uint256 value_) returns()
func (vault *Vault) PackStore(value *big.Int) []byte {
	enc, err := vault.abi.Pack("store", value)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackStore is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x6057361d.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function store(uint256 value_) returns()
func (vault *Vault) TryPackStore(value *big.Int) ([]byte, error) {
	return vault.abi.Pack("store", value)
}

// PackTotal is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x3385bf46.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function total((address,uint64,bytes32)[] orders, int8 sign) pure returns(int256 sum, uint256 count)
func (vault *Vault) PackTotal(orders []VaultOrder, sign int8) []byte {
	enc, err := vault.abi.Pack("total", orders, sign)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackTotal is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x3385bf46.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function total((address,uint64,bytes32)[] orders, int8 sign) pure returns(int256 sum, uint256 count)
func (vault *Vault) TryPackTotal(orders []VaultOrder, sign int8) ([]byte, error) {
	return vault.abi.Pack("total", orders, sign)
}

// TotalOutput serves as a container for the return parameters of contract
// method Total.
type TotalOutput struct {
	Sum   *big.Int
	Count *big.Int
}

// UnpackTotal is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0x3385bf46.
//
// Solidity: function total((address,uint64,bytes32)[] orders, int8 sign) pure returns(int256 sum, uint256 count)
func (vault *Vault) UnpackTotal(data []byte) (TotalOutput, error) {
	out, err := vault.abi.Unpack("total", data)
	outstruct := new(TotalOutput)
	if err != nil {
		return *outstruct, err
	}
	outstruct.Sum = abi.ConvertType(out[0], new(big.Int)).(*big.Int)
	outstruct.Count = abi.ConvertType(out[1], new(big.Int)).(*big.Int)
	return *outstruct, nil
}

// PackValue is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x3fa4f245.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function value() view returns(uint256)
func (vault *Vault) PackValue() []byte {
	enc, err := vault.abi.Pack("value")
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackValue is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x3fa4f245.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function value() view returns(uint256)
func (vault *Vault) TryPackValue() ([]byte, error) {
	return vault.abi.Pack("value")
}

// UnpackValue is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0x3fa4f245.
//
// Solidity: function value() view returns(uint256)
func (vault *Vault) UnpackValue(data []byte) (*big.Int, error) {
	out, err := vault.abi.Unpack("value", data)
	if err != nil {
		return new(big.Int), err
	}
	out0 := abi.ConvertType(out[0], new(big.Int)).(*big.Int)
	return out0, nil
}

// PackWithdraw is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x2e1a7d4d.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function withdraw(uint256 amount) returns()
func (vault *Vault) PackWithdraw(amount *big.Int) []byte {
	enc, err := vault.abi.Pack("withdraw", amount)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackWithdraw is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x2e1a7d4d.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function withdraw(uint256 amount) returns()
func (vault *Vault) TryPackWithdraw(amount *big.Int) ([]byte, error) {
	return vault.abi.Pack("withdraw", amount)
}

// VaultStored represents a Stored event raised by the Vault contract.
type VaultStored struct {
	By    common.Address
	Value *big.Int
	Raw   *types.Log // Blockchain specific contextual infos
}

const VaultStoredEventName = "Stored"

// ContractEventName returns the user-defined event name.
func (VaultStored) ContractEventName() string {
	return VaultStoredEventName
}

// UnpackStoredEvent is the Go binding that unpacks the event data emitted
// by contract.
//
// Solidity: event Stored(address indexed by, uint256 value)
func (vault *Vault) UnpackStoredEvent(log *types.Log) (*VaultStored, error) {
	event := "Stored"
	if len(log.Topics) == 0 {
		return nil, bind.ErrNoEventSignature
	}
	if log.Topics[0] != vault.abi.Events[event].ID {
		return nil, bind.ErrEventSignatureMismatch
	}
	out := new(VaultStored)
	if len(log.Data) > 0 {
		if err := vault.abi.UnpackIntoInterface(out, event, log.Data); err != nil {
			return nil, err
		}
	}
	var indexed abi.Arguments
	for _, arg := range vault.abi.Events[event].Inputs {
		if arg.Indexed {
			indexed = append(indexed, arg)
		}
	}
	if err := abi.ParseTopics(out, indexed, log.Topics[1:]); err != nil {
		return nil, err
	}
	out.Raw = log
	return out, nil
}

// UnpackError attempts to decode the provided error data using user-defined
// error definitions.
func (vault *Vault) UnpackError(raw []byte) (any, error) {
	if bytes.Equal(raw[:4], vault.abi.Errors["TooLarge"].ID.Bytes()[:4]) {
		return vault.UnpackTooLargeError(raw[4:])
	}
	return nil, errors.New("Unknown error")
}

// VaultTooLarge represents a TooLarge error raised by the Vault contract.
type VaultTooLarge struct {
	Given *big.Int
	Limit *big.Int
}

// ErrorID returns the hash of canonical representation of the error's signature.
//
// Solidity: error TooLarge(uint256 given, uint256 limit)
func VaultTooLargeErrorID() common.Hash {
	return common.HexToHash("0x677fd0e3f4f83d4759a1f945b4c645d6c03436adaaeb7ec379e4cbef2765483b")
}

// UnpackTooLargeError is the Go binding used to decode the provided
// error data into the corresponding Go error struct.
//
// Solidity: error TooLarge(uint256 given, uint256 limit)
func (vault *Vault) UnpackTooLargeError(raw []byte) (*VaultTooLarge, error) {
	out := new(VaultTooLarge)
	if err := vault.abi.UnpackIntoInterface(out, "TooLarge", raw); err != nil {
		return nil, err
	}
	return out, nil
}
