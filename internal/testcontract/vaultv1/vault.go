// Code generated - DO NOT EDIT.
// This file is a generated binding and any manual changes will be lost.

package vaultv1

import (
	"context"
	"errors"
	"math/big"
	"strings"
	"time"

	ethereum "github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/accounts/abi/bind"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/event"
)

// Reference imports to suppress errors if they are not otherwise used.
var (
	_ = errors.New
	_ = big.NewInt
	_ = strings.NewReader
	_ = ethereum.NotFound
	_ = bind.Bind
	_ = common.Big1
	_ = types.BloomLookup
	_ = event.NewSubscription
	_ = abi.ConvertType
	_ = time.Tick
	_ = context.Background
)

// VaultOrder is an auto generated low-level Go binding around an user-defined struct.
type VaultOrder struct {
	Owner  common.Address
	Amount uint64
	Tag    [32]byte
}

// VaultMetaData contains all meta data concerning the Vault contract.
var VaultMetaData = &bind.MetaData{
	ABI: "[{\"inputs\":[{\"internalType\":\"string\",\"name\":\"name_\",\"type\":\"string\"},{\"internalType\":\"uint256\",\"name\":\"value_\",\"type\":\"uint256\"}],\"stateMutability\":\"nonpayable\",\"type\":\"constructor\"},{\"inputs\":[{\"internalType\":\"uint256\",\"name\":\"given\",\"type\":\"uint256\"},{\"internalType\":\"uint256\",\"name\":\"limit\",\"type\":\"uint256\"}],\"name\":\"TooLarge\",\"type\":\"error\"},{\"anonymous\":false,\"inputs\":[{\"indexed\":true,\"internalType\":\"address\",\"name\":\"by\",\"type\":\"address\"},{\"indexed\":false,\"internalType\":\"uint256\",\"name\":\"value\",\"type\":\"uint256\"}],\"name\":\"Stored\",\"type\":\"event\"},{\"inputs\":[],\"name\":\"deposit\",\"outputs\":[],\"stateMutability\":\"payable\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"address\",\"name\":\"\",\"type\":\"address\"}],\"name\":\"deposits\",\"outputs\":[{\"internalType\":\"uint256\",\"name\":\"\",\"type\":\"uint256\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"uint256\",\"name\":\"a\",\"type\":\"uint256\"},{\"internalType\":\"uint256\",\"name\":\"b\",\"type\":\"uint256\"}],\"name\":\"divide\",\"outputs\":[{\"internalType\":\"uint256\",\"name\":\"\",\"type\":\"uint256\"}],\"stateMutability\":\"pure\",\"type\":\"function\"},{\"inputs\":[],\"name\":\"name\",\"outputs\":[{\"internalType\":\"string\",\"name\":\"\",\"type\":\"string\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[],\"name\":\"owner\",\"outputs\":[{\"internalType\":\"address\",\"name\":\"\",\"type\":\"address\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"uint256\",\"name\":\"value_\",\"type\":\"uint256\"}],\"name\":\"store\",\"outputs\":[],\"stateMutability\":\"nonpayable\",\"type\":\"function\"},{\"inputs\":[{\"components\":[{\"internalType\":\"address\",\"name\":\"owner\",\"type\":\"address\"},{\"internalType\":\"uint64\",\"name\":\"amount\",\"type\":\"uint64\"},{\"internalType\":\"bytes32\",\"name\":\"tag\",\"type\":\"bytes32\"}],\"internalType\":\"structVault.Order[]\",\"name\":\"orders\",\"type\":\"tuple[]\"},{\"internalType\":\"int8\",\"name\":\"sign\",\"type\":\"int8\"}],\"name\":\"total\",\"outputs\":[{\"internalType\":\"int256\",\"name\":\"sum\",\"type\":\"int256\"},{\"internalType\":\"uint256\",\"name\":\"count\",\"type\":\"uint256\"}],\"stateMutability\":\"pure\",\"type\":\"function\"},{\"inputs\":[],\"name\":\"value\",\"outputs\":[{\"internalType\":\"uint256\",\"name\":\"\",\"type\":\"uint256\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"uint256\",\"name\":\"amount\",\"type\":\"uint256\"}],\"name\":\"withdraw\",\"outputs\":[],\"stateMutability\":\"nonpayable\",\"type\":\"function\"}]",
	Bin: "0x60a060405234801561000f575f5ffd5b5060405161095538038061095583398101604081905261002e9161005b565b336080525f61003d838261019e565b506001555061025c565b634e487b7160e01b5f52604160045260245ffd5b5f5f6040838503121561006c575f5ffd5b82516001600160401b03811115610081575f5ffd5b8301601f81018513610091575f5ffd5b80516001600160401b038111156100aa576100aa610047565b604051601f8201601f19908116603f011681016001600160401b03811182821017156100d8576100d8610047565b6040528181528282016020018710156100ef575f5ffd5b8160208401602083015e5f60209282018301529401519395939450505050565b600181811c9082168061012357607f821691505b60208210810361014157634e487b7160e01b5f52602260045260245ffd5b50919050565b601f821115610199578282111561019957805f5260205f20601f840160051c602085101561017257505f5b90810190601f840160051c035f5b81811015610195575f83820155600101610180565b5050505b505050565b81516001600160401b038111156101b7576101b7610047565b6101cb816101c5845461010f565b84610147565b6020601f8211600181146101fd575f83156101e65750848201515b5f19600385901b1c1916600184901b178455610255565b5f84815260208120601f198516915b8281101561022c578785015182556020948501946001909201910161020c565b508482101561024957868401515f19600387901b60f8161c191681555b505060018360011b0184555b5050505050565b6080516106e16102745f395f61015a01526106e15ff3fe608060405260043610610084575f3560e01c80636057361d116100575780636057361d1461012a5780638da5cb5b14610149578063d0e30db014610194578063f88e9fbf1461019c578063fc7e286d146101bb575f5ffd5b806306fdde03146100885780632e1a7d4d146100b25780633385bf46146100d35780633fa4f24514610107575b5f5ffd5b348015610093575f5ffd5b5061009c6101e6565b6040516100a99190610469565b60405180910390f35b3480156100bd575f5ffd5b506100d16100cc36600461049e565b610271565b005b3480156100de575f5ffd5b506100f26100ed3660046104b5565b610356565b604080519283526020830191909152016100a9565b348015610112575f5ffd5b5061011c60015481565b6040519081526020016100a9565b348015610135575f5ffd5b506100d161014436600461049e565b6103c1565b348015610154575f5ffd5b5061017c7f000000000000000000000000000000000000000000000000000000000000000081565b6040516001600160a01b0390911681526020016100a9565b6100d1610430565b3480156101a7575f5ffd5b5061011c6101b636600461053c565b610455565b3480156101c6575f5ffd5b5061011c6101d536600461055c565b60026020525f908152604090205481565b5f80546101f290610589565b80601f016020809104026020016040519081016040528092919081815260200182805461021e90610589565b80156102695780601f1061024057610100808354040283529160200191610269565b820191905f5260205f20905b81548152906001019060200180831161024c57829003601f168201915b505050505081565b335f908152600260205260409020548111156102de5760405162461bcd60e51b815260206004820152602160248201527f72617465206c696d69743a206e6f7420666f756e6420696e206465706f7369746044820152607360f81b60648201526084015b60405180910390fd5b335f90815260026020526040812080548392906102fc9084906105d5565b90915550506040515f90339083908381818185875af1925050503d805f8114610340576040519150601f19603f3d011682016040523d82523d5f602084013e610345565b606091505b5050905080610352575f5ffd5b5050565b5f80805b848110156103b757835f0b868683818110610377576103776105e8565b905060600201602001602081019061038f91906105fc565b67ffffffffffffffff166103a39190610623565b6103ad9084610652565b925060010161035a565b5090949293505050565b633b9aca008111156103f35760405163677fd0e360e01b815260048101829052633b9aca0060248201526044016102d5565b600181905560405181815233907febfcf7c0a1b09f6499e519a8d8bb85ce33cd539ec6cbd964e116cd74943ead1a9060200160405180910390a250565b335f908152600260205260408120805434929061044e908490610679565b9091555050565b5f610460828461068c565b90505b92915050565b602081525f82518060208401528060208501604085015e5f604082850101526040601f19601f83011684010191505092915050565b5f602082840312156104ae575f5ffd5b5035919050565b5f5f5f604084860312156104c7575f5ffd5b833567ffffffffffffffff8111156104dd575f5ffd5b8401601f810186136104ed575f5ffd5b803567ffffffffffffffff811115610503575f5ffd5b866020606083028401011115610517575f5ffd5b6020918201945092508401355f81900b8114610531575f5ffd5b809150509250925092565b5f5f6040838503121561054d575f5ffd5b50508035926020909101359150565b5f6020828403121561056c575f5ffd5b81356001600160a01b0381168114610582575f5ffd5b9392505050565b600181811c9082168061059d57607f821691505b6020821081036105bb57634e487b7160e01b5f52602260045260245ffd5b50919050565b634e487b7160e01b5f52601160045260245ffd5b81810381811115610463576104636105c1565b634e487b7160e01b5f52603260045260245ffd5b5f6020828403121561060c575f5ffd5b813567ffffffffffffffff81168114610582575f5ffd5b8082025f8212600160ff1b8414161561063e5761063e6105c1565b8181058314821517610463576104636105c1565b8082018281125f831280158216821582161715610671576106716105c1565b505092915050565b80820180821115610463576104636105c1565b5f826106a657634e487b7160e01b5f52601260045260245ffd5b50049056fea26469706673582212202db865376ff2e82740b5f45e4e377715ca0b427d9505c584aacb774f58f7f2e064736f6c63430008270033",
}

// VaultABI is the input ABI used to generate the binding from.
// Deprecated: Use VaultMetaData.ABI instead.
var VaultABI = VaultMetaData.ABI

// VaultBin is the compiled bytecode used for deploying new contracts.
// Deprecated: Use VaultMetaData.Bin instead.
var VaultBin = VaultMetaData.Bin

// DeployVault deploys a new Ethereum contract, binding an instance of Vault to it.
func DeployVault(auth *bind.TransactOpts, backend bind.ContractBackend, name_ string, value_ *big.Int) (common.Address, *types.Transaction, *Vault, error) {
	parsed, err := VaultMetaData.GetAbi()
	if err != nil {
		return common.Address{}, nil, nil, err
	}
	if parsed == nil {
		return common.Address{}, nil, nil, errors.New("GetABI returned nil")
	}

	address, tx, contract, err := bind.DeployContract(auth, *parsed, common.FromHex(VaultBin), backend, name_, value_)
	if err != nil {
		return common.Address{}, nil, nil, err
	}
	return address, tx, &Vault{VaultCaller: VaultCaller{contract: contract}, VaultTransactor: VaultTransactor{contract: contract}, VaultFilterer: VaultFilterer{contract: contract}}, nil
}

// Vault is an auto generated Go binding around an Ethereum contract.
type Vault struct {
	VaultCaller     // Read-only binding to the contract
	VaultTransactor // Write-only binding to the contract
	VaultFilterer   // Log filterer for contract events
}

// VaultCaller is an auto generated read-only Go binding around an Ethereum contract.
type VaultCaller struct {
	contract *bind.BoundContract // Generic contract wrapper for the low level calls
}

// VaultTransactor is an auto generated write-only Go binding around an Ethereum contract.
type VaultTransactor struct {
	contract *bind.BoundContract // Generic contract wrapper for the low level calls
}

// VaultFilterer is an auto generated log filtering Go binding around an Ethereum contract events.
type VaultFilterer struct {
	contract *bind.BoundContract // Generic contract wrapper for the low level calls
}

// VaultSession is an auto generated Go binding around an Ethereum contract,
// with pre-set call and transact options.
type VaultSession struct {
	Contract     *Vault            // Generic contract binding to set the session for
	CallOpts     bind.CallOpts     // Call options to use throughout this session
	TransactOpts bind.TransactOpts // Transaction auth options to use throughout this session
}

// VaultCallerSession is an auto generated read-only Go binding around an Ethereum contract,
// with pre-set call options.
type VaultCallerSession struct {
	Contract *VaultCaller  // Generic contract caller binding to set the session for
	CallOpts bind.CallOpts // Call options to use throughout this session
}

// VaultTransactorSession is an auto generated write-only Go binding around an Ethereum contract,
// with pre-set transact options.
type VaultTransactorSession struct {
	Contract     *VaultTransactor  // Generic contract transactor binding to set the session for
	TransactOpts bind.TransactOpts // Transaction auth options to use throughout this session
}

// VaultRaw is an auto generated low-level Go binding around an Ethereum contract.
type VaultRaw struct {
	Contract *Vault // Generic contract binding to access the raw methods on
}

// VaultCallerRaw is an auto generated low-level read-only Go binding around an Ethereum contract.
type VaultCallerRaw struct {
	Contract *VaultCaller // Generic read-only contract binding to access the raw methods on
}

// VaultTransactorRaw is an auto generated low-level write-only Go binding around an Ethereum contract.
type VaultTransactorRaw struct {
	Contract *VaultTransactor // Generic write-only contract binding to access the raw methods on
}

// NewVault creates a new instance of Vault, bound to a specific deployed contract.
func NewVault(address common.Address, backend bind.ContractBackend) (*Vault, error) {
	contract, err := bindVault(address, backend, backend, backend)
	if err != nil {
		return nil, err
	}
	return &Vault{VaultCaller: VaultCaller{contract: contract}, VaultTransactor: VaultTransactor{contract: contract}, VaultFilterer: VaultFilterer{contract: contract}}, nil
}

// NewVaultCaller creates a new read-only instance of Vault, bound to a specific deployed contract.
func NewVaultCaller(address common.Address, caller bind.ContractCaller) (*VaultCaller, error) {
	contract, err := bindVault(address, caller, nil, nil)
	if err != nil {
		return nil, err
	}
	return &VaultCaller{contract: contract}, nil
}

// NewVaultTransactor creates a new write-only instance of Vault, bound to a specific deployed contract.
func NewVaultTransactor(address common.Address, transactor bind.ContractTransactor) (*VaultTransactor, error) {
	contract, err := bindVault(address, nil, transactor, nil)
	if err != nil {
		return nil, err
	}
	return &VaultTransactor{contract: contract}, nil
}

// NewVaultFilterer creates a new log filterer instance of Vault, bound to a specific deployed contract.
func NewVaultFilterer(address common.Address, filterer bind.ContractFilterer) (*VaultFilterer, error) {
	contract, err := bindVault(address, nil, nil, filterer)
	if err != nil {
		return nil, err
	}
	return &VaultFilterer{contract: contract}, nil
}

// bindVault binds a generic wrapper to an already deployed contract.
func bindVault(address common.Address, caller bind.ContractCaller, transactor bind.ContractTransactor, filterer bind.ContractFilterer) (*bind.BoundContract, error) {
	parsed, err := VaultMetaData.GetAbi()
	if err != nil {
		return nil, err
	}
	return bind.NewBoundContract(address, *parsed, caller, transactor, filterer), nil
}

// Call invokes the (constant) contract method with params as input values and
// sets the output to result. The result type might be a single field for simple
// returns, a slice of interfaces for anonymous returns and a struct for named
// returns.
func (_Vault *VaultRaw) Call(opts *bind.CallOpts, result *[]interface{}, method string, params ...interface{}) error {
	return _Vault.Contract.VaultCaller.contract.Call(opts, result, method, params...)
}

// Transfer initiates a plain transaction to move funds to the contract, calling
// its default method if one is available.
func (_Vault *VaultRaw) Transfer(opts *bind.TransactOpts) (*types.Transaction, error) {
	return _Vault.Contract.VaultTransactor.contract.Transfer(opts)
}

// Transact invokes the (paid) contract method with params as input values.
func (_Vault *VaultRaw) Transact(opts *bind.TransactOpts, method string, params ...interface{}) (*types.Transaction, error) {
	return _Vault.Contract.VaultTransactor.contract.Transact(opts, method, params...)
}

// Call invokes the (constant) contract method with params as input values and
// sets the output to result. The result type might be a single field for simple
// returns, a slice of interfaces for anonymous returns and a struct for named
// returns.
func (_Vault *VaultCallerRaw) Call(opts *bind.CallOpts, result *[]interface{}, method string, params ...interface{}) error {
	return _Vault.Contract.contract.Call(opts, result, method, params...)
}

// Transfer initiates a plain transaction to move funds to the contract, calling
// its default method if one is available.
func (_Vault *VaultTransactorRaw) Transfer(opts *bind.TransactOpts) (*types.Transaction, error) {
	return _Vault.Contract.contract.Transfer(opts)
}

// Transact invokes the (paid) contract method with params as input values.
func (_Vault *VaultTransactorRaw) Transact(opts *bind.TransactOpts, method string, params ...interface{}) (*types.Transaction, error) {
	return _Vault.Contract.contract.Transact(opts, method, params...)
}

// Deposits is a free data retrieval call binding the contract method 0xfc7e286d.
//
// Solidity: function deposits(address ) view returns(uint256)
func (_Vault *VaultCaller) Deposits(opts *bind.CallOpts, arg0 common.Address) (*big.Int, error) {
	var out []interface{}
	err := _Vault.contract.Call(opts, &out, "deposits", arg0)

	if err != nil {
		return *new(*big.Int), err
	}

	out0 := *abi.ConvertType(out[0], new(*big.Int)).(**big.Int)

	return out0, err

}

// Deposits is a free data retrieval call binding the contract method 0xfc7e286d.
//
// Solidity: function deposits(address ) view returns(uint256)
func (_Vault *VaultSession) Deposits(arg0 common.Address) (*big.Int, error) {
	return _Vault.Contract.Deposits(&_Vault.CallOpts, arg0)
}

// Deposits is a free data retrieval call binding the contract method 0xfc7e286d.
//
// Solidity: function deposits(address ) view returns(uint256)
func (_Vault *VaultCallerSession) Deposits(arg0 common.Address) (*big.Int, error) {
	return _Vault.Contract.Deposits(&_Vault.CallOpts, arg0)
}

// Divide is a free data retrieval call binding the contract method 0xf88e9fbf.
//
// Solidity: function divide(uint256 a, uint256 b) pure returns(uint256)
func (_Vault *VaultCaller) Divide(opts *bind.CallOpts, a *big.Int, b *big.Int) (*big.Int, error) {
	var out []interface{}
	err := _Vault.contract.Call(opts, &out, "divide", a, b)

	if err != nil {
		return *new(*big.Int), err
	}

	out0 := *abi.ConvertType(out[0], new(*big.Int)).(**big.Int)

	return out0, err

}

// Divide is a free data retrieval call binding the contract method 0xf88e9fbf.
//
// Solidity: function divide(uint256 a, uint256 b) pure returns(uint256)
func (_Vault *VaultSession) Divide(a *big.Int, b *big.Int) (*big.Int, error) {
	return _Vault.Contract.Divide(&_Vault.CallOpts, a, b)
}

// Divide is a free data retrieval call binding the contract method 0xf88e9fbf.
//
// Solidity: function divide(uint256 a, uint256 b) pure returns(uint256)
func (_Vault *VaultCallerSession) Divide(a *big.Int, b *big.Int) (*big.Int, error) {
	return _Vault.Contract.Divide(&_Vault.CallOpts, a, b)
}

// Name is a free data retrieval call binding the contract method 0x06fdde03.
//
// Solidity: function name() view returns(string)
func (_Vault *VaultCaller) Name(opts *bind.CallOpts) (string, error) {
	var out []interface{}
	err := _Vault.contract.Call(opts, &out, "name")

	if err != nil {
		return *new(string), err
	}

	out0 := *abi.ConvertType(out[0], new(string)).(*string)

	return out0, err

}

// Name is a free data retrieval call binding the contract method 0x06fdde03.
//
// Solidity: function name() view returns(string)
func (_Vault *VaultSession) Name() (string, error) {
	return _Vault.Contract.Name(&_Vault.CallOpts)
}

// Name is a free data retrieval call binding the contract method 0x06fdde03.
//
// Solidity: function name() view returns(string)
func (_Vault *VaultCallerSession) Name() (string, error) {
	return _Vault.Contract.Name(&_Vault.CallOpts)
}

// Owner is a free data retrieval call binding the contract method 0x8da5cb5b.
//
// Solidity: function owner() view returns(address)
func (_Vault *VaultCaller) Owner(opts *bind.CallOpts) (common.Address, error) {
	var out []interface{}
	err := _Vault.contract.Call(opts, &out, "owner")

	if err != nil {
		return *new(common.Address), err
	}

	out0 := *abi.ConvertType(out[0], new(common.Address)).(*common.Address)

	return out0, err

}

// Owner is a free data retrieval call binding the contract method 0x8da5cb5b.
//
// Solidity: function owner() view returns(address)
func (_Vault *VaultSession) Owner() (common.Address, error) {
	return _Vault.Contract.Owner(&_Vault.CallOpts)
}

// Owner is a free data retrieval call binding the contract method 0x8da5cb5b.
//
// Solidity: function owner() view returns(address)
func (_Vault *VaultCallerSession) Owner() (common.Address, error) {
	return _Vault.Contract.Owner(&_Vault.CallOpts)
}

// Total is a free data retrieval call binding the contract method 0x3385bf46.
//
// Solidity: function total((address,uint64,bytes32)[] orders, int8 sign) pure returns(int256 sum, uint256 count)
func (_Vault *VaultCaller) Total(opts *bind.CallOpts, orders []VaultOrder, sign int8) (struct {
	Sum   *big.Int
	Count *big.Int
}, error) {
	var out []interface{}
	err := _Vault.contract.Call(opts, &out, "total", orders, sign)

	outstruct := new(struct {
		Sum   *big.Int
		Count *big.Int
	})
	if err != nil {
		return *outstruct, err
	}

	outstruct.Sum = *abi.ConvertType(out[0], new(*big.Int)).(**big.Int)
	outstruct.Count = *abi.ConvertType(out[1], new(*big.Int)).(**big.Int)

	return *outstruct, err

}

// Total is a free data retrieval call binding the contract method 0x3385bf46.
//
// Solidity: function total((address,uint64,bytes32)[] orders, int8 sign) pure returns(int256 sum, uint256 count)
func (_Vault *VaultSession) Total(orders []VaultOrder, sign int8) (struct {
	Sum   *big.Int
	Count *big.Int
}, error) {
	return _Vault.Contract.Total(&_Vault.CallOpts, orders, sign)
}

// Total is a free data retrieval call binding the contract method 0x3385bf46.
//
// Solidity: function total((address,uint64,bytes32)[] orders, int8 sign) pure returns(int256 sum, uint256 count)
func (_Vault *VaultCallerSession) Total(orders []VaultOrder, sign int8) (struct {
	Sum   *big.Int
	Count *big.Int
}, error) {
	return _Vault.Contract.Total(&_Vault.CallOpts, orders, sign)
}

// Value is a free data retrieval call binding the contract method 0x3fa4f245.
//
// Solidity: function value() view returns(uint256)
func (_Vault *VaultCaller) Value(opts *bind.CallOpts) (*big.Int, error) {
	var out []interface{}
	err := _Vault.contract.Call(opts, &out, "value")

	if err != nil {
		return *new(*big.Int), err
	}

	out0 := *abi.ConvertType(out[0], new(*big.Int)).(**big.Int)

	return out0, err

}

// Value is a free data retrieval call binding the contract method 0x3fa4f245.
//
// Solidity: function value() view returns(uint256)
func (_Vault *VaultSession) Value() (*big.Int, error) {
	return _Vault.Contract.Value(&_Vault.CallOpts)
}

// Value is a free data retrieval call binding the contract method 0x3fa4f245.
//
// Solidity: function value() view returns(uint256)
func (_Vault *VaultCallerSession) Value() (*big.Int, error) {
	return _Vault.Contract.Value(&_Vault.CallOpts)
}

// Deposit is a paid mutator transaction binding the contract method 0xd0e30db0.
//
// Solidity: function deposit() payable returns()
func (_Vault *VaultTransactor) Deposit(opts *bind.TransactOpts) (*types.Transaction, error) {
	return _Vault.contract.Transact(opts, "deposit")
}

// Deposit is a paid mutator transaction binding the contract method 0xd0e30db0.
//
// Solidity: function deposit() payable returns()
func (_Vault *VaultSession) Deposit() (*types.Transaction, error) {
	return _Vault.Contract.Deposit(&_Vault.TransactOpts)
}

// Deposit is a paid mutator transaction binding the contract method 0xd0e30db0.
//
// Solidity: function deposit() payable returns()
func (_Vault *VaultTransactorSession) Deposit() (*types.Transaction, error) {
	return _Vault.Contract.Deposit(&_Vault.TransactOpts)
}

// Store is a paid mutator transaction binding the contract method 0x6057361d.
//
// Solidity: function store(uint256 value_) returns()
func (_Vault *VaultTransactor) Store(opts *bind.TransactOpts, value_ *big.Int) (*types.Transaction, error) {
	return _Vault.contract.Transact(opts, "store", value_)
}

// Store is a paid mutator transaction binding the contract method 0x6057361d.
//
// Solidity: function store(uint256 value_) returns()
func (_Vault *VaultSession) Store(value_ *big.Int) (*types.Transaction, error) {
	return _Vault.Contract.Store(&_Vault.TransactOpts, value_)
}

// Store is a paid mutator transaction binding the contract method 0x6057361d.
//
// Solidity: function store(uint256 value_) returns()
func (_Vault *VaultTransactorSession) Store(value_ *big.Int) (*types.Transaction, error) {
	return _Vault.Contract.Store(&_Vault.TransactOpts, value_)
}

// Withdraw is a paid mutator transaction binding the contract method 0x2e1a7d4d.
//
// Solidity: function withdraw(uint256 amount) returns()
func (_Vault *VaultTransactor) Withdraw(opts *bind.TransactOpts, amount *big.Int) (*types.Transaction, error) {
	return _Vault.contract.Transact(opts, "withdraw", amount)
}

// Withdraw is a paid mutator transaction binding the contract method 0x2e1a7d4d.
//
// Solidity: function withdraw(uint256 amount) returns()
func (_Vault *VaultSession) Withdraw(amount *big.Int) (*types.Transaction, error) {
	return _Vault.Contract.Withdraw(&_Vault.TransactOpts, amount)
}

// Withdraw is a paid mutator transaction binding the contract method 0x2e1a7d4d.
//
// Solidity: function withdraw(uint256 amount) returns()
func (_Vault *VaultTransactorSession) Withdraw(amount *big.Int) (*types.Transaction, error) {
	return _Vault.Contract.Withdraw(&_Vault.TransactOpts, amount)
}

// VaultStoredIterator is returned from FilterStored and is used to iterate over the raw logs and unpacked data for Stored events raised by the Vault contract.
type VaultStoredIterator struct {
	Event *VaultStored // Event containing the contract specifics and raw log

	contract *bind.BoundContract // Generic contract to use for unpacking event data
	event    string              // Event name to use for unpacking event data

	logs chan types.Log        // Log channel receiving the found contract events
	sub  ethereum.Subscription // Subscription for errors, completion and termination
	done bool                  // Whether the subscription completed delivering logs
	fail error                 // Occurred error to stop iteration
}

// Next advances the iterator to the subsequent event, returning whether there
// are any more events found. In case of a retrieval or parsing error, false is
// returned and Error() can be queried for the exact failure.
func (it *VaultStoredIterator) Next() bool {
	// If the iterator failed, stop iterating
	if it.fail != nil {
		return false
	}
	// If the iterator completed, deliver directly whatever's available
	if it.done {
		select {
		case log := <-it.logs:
			it.Event = new(VaultStored)
			if err := it.contract.UnpackLog(it.Event, it.event, log); err != nil {
				it.fail = err
				return false
			}
			it.Event.Raw = log
			return true

		default:
			return false
		}
	}
	// Iterator still in progress, wait for either a data or an error event
	select {
	case log := <-it.logs:
		it.Event = new(VaultStored)
		if err := it.contract.UnpackLog(it.Event, it.event, log); err != nil {
			it.fail = err
			return false
		}
		it.Event.Raw = log
		return true

	case err := <-it.sub.Err():
		it.done = true
		it.fail = err
		return it.Next()
	}
}

// Error returns any retrieval or parsing error occurred during filtering.
func (it *VaultStoredIterator) Error() error {
	return it.fail
}

// Close terminates the iteration process, releasing any pending underlying
// resources.
func (it *VaultStoredIterator) Close() error {
	it.sub.Unsubscribe()
	return nil
}

// VaultStored represents a Stored event raised by the Vault contract.
type VaultStored struct {
	By    common.Address
	Value *big.Int
	Raw   types.Log // Blockchain specific contextual infos
}

// FilterStored is a free log retrieval operation binding the contract event 0xebfcf7c0a1b09f6499e519a8d8bb85ce33cd539ec6cbd964e116cd74943ead1a.
//
// Solidity: event Stored(address indexed by, uint256 value)
func (_Vault *VaultFilterer) FilterStored(opts *bind.FilterOpts, by []common.Address) (*VaultStoredIterator, error) {

	var byRule []interface{}
	for _, byItem := range by {
		byRule = append(byRule, byItem)
	}

	logs, sub, err := _Vault.contract.FilterLogs(opts, "Stored", byRule)
	if err != nil {
		return nil, err
	}
	return &VaultStoredIterator{contract: _Vault.contract, event: "Stored", logs: logs, sub: sub}, nil
}

// WatchStored is a free log subscription operation binding the contract event 0xebfcf7c0a1b09f6499e519a8d8bb85ce33cd539ec6cbd964e116cd74943ead1a.
//
// Solidity: event Stored(address indexed by, uint256 value)
func (_Vault *VaultFilterer) WatchStored(opts *bind.WatchOpts, sink chan<- *VaultStored, by []common.Address) (event.Subscription, error) {

	var byRule []interface{}
	for _, byItem := range by {
		byRule = append(byRule, byItem)
	}

	logs, sub, err := _Vault.contract.WatchLogs(opts, "Stored", byRule)
	if err != nil {
		return nil, err
	}
	return event.NewSubscription(func(quit <-chan struct{}) error {
		defer sub.Unsubscribe()
		for {
			select {
			case log := <-logs:
				// New log arrived, parse the event and forward to the user
				event := new(VaultStored)
				if err := _Vault.contract.UnpackLog(event, "Stored", log); err != nil {
					// If the signature doesn't match, skip this log.
					if errors.Is(err, bind.ErrEventSignatureMismatch) {
						continue
					}
					return err
				}
				event.Raw = log

				select {
				case sink <- event:
				case err := <-sub.Err():
					return err
				case <-quit:
					return nil
				}
			case err := <-sub.Err():
				return err
			case <-quit:
				return nil
			}
		}
	}), nil
}

// ParseStored is a log parse operation binding the contract event 0xebfcf7c0a1b09f6499e519a8d8bb85ce33cd539ec6cbd964e116cd74943ead1a.
//
// Solidity: event Stored(address indexed by, uint256 value)
func (_Vault *VaultFilterer) ParseStored(log types.Log) (*VaultStored, error) {
	event := new(VaultStored)
	if err := _Vault.contract.UnpackLog(event, "Stored", log); err != nil {
		return nil, err
	}
	event.Raw = log
	return event, nil
}
